/*
 * What all the models share. Names in capitals that scripts/model sets with -D
 * are sizes, variants that a header describes, or planted mistakes.
 *
 * A process may stall for ever between any two steps, and that is not an error.
 * So a crash is spelled out only where others can learn of it.
 */

#define MAJORITY (DISKS / 2 + 1)

#define max(a, b) ((a) > (b) -> (a) : (b))

/* Small sets, as bits. */
#define only(i) (1 << (i))
#define all(n) (only(n) - 1)
#define has(set, i) (((set) >> (i)) & 1)
#define size(set) (has(set, 0) + has(set, 1) + has(set, 2) + has(set, 3))

/* Sets i to any member of a set of at most five. It blocks if there is none. */
inline pick(i, set) {
	if
	:: has(set, 0) -> i = 0
	:: has(set, 1) -> i = 1
	:: has(set, 2) -> i = 2
	:: has(set, 3) -> i = 3
	:: has(set, 4) -> i = 4
	fi
}

/* A write lands once or more, and only then is reported done. */
inline write(sector, content) {
	do
	:: sector = content
	:: sector = content; break
	od
}
