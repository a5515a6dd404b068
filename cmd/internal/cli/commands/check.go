package commands

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/lease/check"
	"github.com/urfave/cli/v2"
)

const exitDamageLeft = 1

func Check() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "verify every record and the index, and mend what is safe to mend",
		UsageText: "leasefs check [--repair] STORAGE...",
		Description: `Hosts may go on working. Without --repair nothing is written. Exits with 1 if damage is left.
Name all the disks of a native lockspace. Nothing is written to those; the steps are given instead.

Examples:
  leasefs check /dev/mapper/shared
  leasefs check /dev/mapper/a /dev/mapper/b /dev/mapper/c
  leasefs check --repair --save /root/leases.saved /dev/mapper/shared`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "repair", Usage: "mend what is safe to mend, and give the steps for the rest", DisableDefaultText: true},
			&cli.StringFlag{Name: "save", Usage: "keep the sectors that --repair replaces in the new `FILE`", DefaultText: "leasefs-check-TIME.saved"},
			&cli.StringFlag{Name: "highest-token", Usage: "no resource whose last token is lost had one above `N`"},
			&cli.StringFlag{Name: "longest-io-timeout", Usage: "no host whose slot is lost had an I/O timeout above `T`"},
			&cli.StringFlag{Name: "sanlock-watchdog-timeout", Usage: "the `W` of sanlock hosts in the lockspace", DefaultText: "60s"},
		},
		Action: runCheck,
	}
}

func runCheck(c *cli.Context) error {
	if err := storage.CheckPaths(c.Args().Slice(), "check takes STORAGE, as in: leasefs check /dev/mapper/shared"); err != nil {
		return err
	}
	v := flags.Values{Context: c}
	o := check.Options{
		LongestIOTimeout: v.Seconds("longest-io-timeout", 1, 255), SanlockWatchdogTimeout: v.SanlockTimeout(),
		Progress: plain.Say,
	}
	if c.IsSet("highest-token") {
		n, err := strconv.ParseUint(c.String("highest-token"), 10, 63)
		if o.HighestToken = &n; err != nil {
			v.Refuse("highest-token", "a number from 0 to 9223372036854775807")
		}
	}
	saved := &savedSectors{path: cmp.Or(v.Text("save"), time.Now().UTC().Format("leasefs-check-20060102T150405.000Z.saved"))}
	defer func() { saved.file.Close() }()
	if c.Bool("repair") {
		o.Save = saved.add
	} else if c.IsSet("save") || c.IsSet("highest-token") || c.IsSet("longest-io-timeout") {
		return exit.Usage("--save, --highest-token and --longest-io-timeout go with --repair")
	}
	if v.Err != nil {
		return v.Err
	}
	// An interrupted repair still leaves the lockspace, and says what it did.
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	report, err := check.Run(ctx, c.Args().Slice(), o)
	left := printFindings(report.Findings)
	if saved.file != nil {
		fmt.Printf("the sectors as they were are in %s\n", plain.Text(saved.path))
	}
	if err != nil {
		return explainMounted(storage.ExplainMissing(err, c.Args().Slice()), c.Args().Slice())
	}
	fmt.Printf("checked %s and %s: %s, %d repaired\n", count(report.Lockspaces, "lockspace"), count(report.Resources, "resource"),
		count(len(report.Findings), "problem"), len(report.Findings)-left)
	if left > 0 {
		return exit.Silently(exitDamageLeft)
	}
	return nil
}

// explainMounted is for someone who gave check what status takes.
func explainMounted(err error, paths []string) error {
	for _, l := range storage.Locate(paths) {
		if l.Mountpoint != "" {
			return exit.With(exit.Status(err), fmt.Sprintf("%s is on a leasefs mount; check takes the storage, which leasefs status %s names", l.Path, l.Mountpoint))
		}
	}
	return err
}

func printFindings(findings []check.Finding) (left int) {
	for _, f := range findings {
		fmt.Printf("%s: %s (%s, offset %d)\n  problem: %s\n", plain.Text(f.Lockspace), plain.Message(f.Record), plain.Text(f.Path), f.Offset, plain.Message(f.Problem))
		if f.Done != "" {
			fmt.Printf("  repaired: %s\n", plain.Message(f.Done))
		} else {
			fmt.Printf("  to do: %s\n", plain.Message(f.Steps))
			left++
		}
	}
	return left
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// savedSectors is a file with a line for each sector: offset, base64 and path.
// It is made when the first is saved.
type savedSectors struct {
	path string
	file *os.File
}

func (s *savedSectors) add(path string, offset int64, old []byte) error {
	err := s.create()
	if err == nil {
		_, err = fmt.Fprintf(s.file, "%d %s %s\n", offset, base64.StdEncoding.EncodeToString(old), plain.Text(path))
	}
	if err == nil {
		err = s.file.Sync()
	}
	if err != nil {
		return fmt.Errorf("cannot save a sector, so it was not replaced: %w; choose a new file with --save", err)
	}
	return nil
}

func (s *savedSectors) create() (err error) {
	if s.file != nil {
		return nil
	}
	if s.file, err = os.OpenFile(s.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(s.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
