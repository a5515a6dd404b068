package session

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestABusyLockNeitherFloodsTheLogNorHidesAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l grantLog
		var text strings.Builder
		log := slog.New(slog.NewTextHandler(&text, nil))
		logged := func(tries int, name func(int) string) (n int) {
			for i := range tries {
				if l.levelFor(name(i), log) == slog.LevelInfo {
					n++
				}
			}
			return n
		}
		busy, each := func(int) string { return "busy" }, func(i int) string { return fmt.Sprint(i) }
		first, others := logged(1000, busy), logged(1000, each)
		time.Sleep(logWindow + time.Second)
		synctest.Wait()
		if again := logged(1000, busy); first != 10 || others != 90 || again != 10 || !strings.Contains(text.String(), "count=1900") {
			t.Errorf("logged %d, %d and %d, and then %q", first, others, again, text.String())
		}
	})
}
