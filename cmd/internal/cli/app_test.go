package cli

import (
	"slices"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestAreasKeepTheirCommasAndSpaces(t *testing.T) {
	var got []string
	app, want := App(), []string{"a:1:x,y:0", " b:2:z:0", " a:r:x,y:1M"}
	app.Command("mount").Action = func(c *cli.Context) error {
		got = append(c.StringSlice("s"), c.StringSlice("r")...)
		return nil
	}
	if err := app.Run([]string{"leasefs", "mount", "-s", want[0], "-r", want[2], "-s", want[1]}); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
