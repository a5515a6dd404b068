// Command leasefs shows leases on shared storage as files.
package main

import (
	"os"

	"github.com/leasefs/leasefs/cmd/internal/cli"
	"github.com/leasefs/leasefs/cmd/internal/logs"
	"github.com/leasefs/leasefs/fs"
)

func main() {
	fs.GuardMain(logs.OpenForGuard)
	os.Exit(cli.Main(os.Args))
}
