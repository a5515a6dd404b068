#!/bin/sh
# Each program here is run with HOW and PATH, and locks as its library's manual says. HOW is
# wait, try, timeout (of half a second) or share. It prints "busy", or else prints "got",
# unlocks after a line of input, and exits at the end of that.
case $1 in
wait) how=-x ;;
try) how=-n ;;
timeout) how=-w0.5 ;;
share) how=-s ;;
esac
(
	flock "$how" 9 || exec echo busy
	echo got
	read -r _
	flock -u 9
	cat
) 9>"$2"
