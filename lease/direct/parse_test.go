package direct

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseLockspace(t *testing.T) {
	for text, want := range map[string]Lockspace{
		"ls:1:/dev/a:0":    {"ls", 1, Place{"/dev/a", 0}},
		"ls:0:f":           {"ls", 0, Place{"f", 0}},
		`l\:s:7:a\:b c:1G`: {`l\:s`, 7, Place{"a:b c", 1 << 30}},
	} {
		if got, err := ParseLockspace(text); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"ls:1": "not name:host_id", "ls:1:f:0:0": "not name:host_id", "ls:-1:f:0": "host ID", "ls:1::0": "path is empty",
		"ls:1:f:1x": `"1x"`, strings.Repeat("n", 49) + ":1:f:0": "limit is 48",
	} {
		if _, err := ParseLockspace(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestParseResource(t *testing.T) {
	for text, want := range map[string]Resource{
		"ls:r:f":                   {Lockspace: "ls", Name: "r", Disks: []Place{{"f", 0}}},
		`l\:s:\:r:a\:b:1M:SH`:      {Lockspace: "l:s", Name: ":r", Disks: []Place{{"a:b", 1 << 20}}, Shared: true},
		"ls:r:f:512:0":             {Lockspace: "ls", Name: "r", Disks: []Place{{"f", 512}}, HasLver: true},
		"ls:r:a:0:b:1:a:2:SH:3:42": {Lockspace: "ls", Name: "r", Disks: []Place{{"a", 0}, {"b", 1}, {"a", 2}, {"SH", 3}}, HasLver: true, Lver: 42},
	} {
		if got, err := ParseResource(text); !cmp.Equal(got, want) || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"ls:r": "not lockspace:name", "ls:r:a:0:b": `ends in "b"`, "ls:r:a:0:1:SH": `"SH" is not a size`, "ls:r:a:1M:a:1024K": "twice",
		"ls:r:a:0:b:0:c:0:d:0:e:0": "5 disks; the limit is 4", "ls:r\x00:f:0": "NUL",
	} {
		if _, err := ParseResource(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
