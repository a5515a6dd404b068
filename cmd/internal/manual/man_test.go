package manual

import (
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli"
)

func TestPagesNameTheValuesOfOptions(t *testing.T) {
	files, err := pages(cli.App(), time.Unix(1e9, 0))
	if err != nil {
		t.Fatal(err)
	}
	for path, text := range files {
		if strings.Contains(text, `=""`) {
			t.Errorf("%s shows an empty value:\n%s", path, text)
		}
	}
	for _, tc := range []struct{ command, want string }{
		{"init", `\fB--hosts N\fP: allow host IDs up to N (default: 64)`},
		{"run", `\fB--wait, -w, --timeout TIME\fP: `},
		{"umount", `\fB--force, -f\fP: `},
	} {
		if text := files["man/man1/leasefs-"+tc.command+".1"]; !strings.Contains(text, tc.want) {
			t.Errorf("want %s in:\n%s", tc.want, text)
		}
	}
}
