package tree

import "testing"

// words calls visit with every string of up to length pieces.
func words(prefix string, pieces []string, length int, visit func(string)) {
	for _, piece := range pieces {
		if visit(prefix + piece); length > 1 {
			words(prefix+piece, pieces, length-1, visit)
		}
	}
}

func TestEachNameHasOneSpellingAndEachSpellingOneName(t *testing.T) {
	words("", []string{"%", "25", "2F", "2f", "2E", "0A", "00", "C2", "85", "/", ".", "\n", "\xc2", "\x85"}, 5, func(s string) {
		if file := FileName(s); !IsLegal(file) || DiskName(file) != s {
			t.Fatalf("%q is shown as %q, which spells %q", s, file, DiskName(file))
		}
		if IsLegal(s) && FileName(DiskName(s)) != s {
			t.Fatalf("%q spells %q, which is shown as %q", s, DiskName(s), FileName(DiskName(s)))
		}
	})
}

func TestOnlyNamesThatNeedItAreEscaped(t *testing.T) {
	for name, want := range map[string]string{
		"100%": "100%", "a%20b": "a%20b", "a b:c.d": "a b:c.d", "ü\xff": "ü\xff", "a%2fb": "a%2fb", "%00": "%00",
		"a/b": "a%2Fb", "a%2Fb": "a%252Fb", ".a.b": "%2Ea.b", "5%/\x1b\u0085": "5%25%2F%1B%C2%85",
	} {
		if got := FileName(name); got != want {
			t.Errorf("%q is shown as %q, want %q", name, got, want)
		}
	}
}

func TestLabelsAreUTF8(t *testing.T) {
	if got, want := Label("é\ufffd\xff\\xff"), "é\ufffd"+`\xff\x5cxff`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
