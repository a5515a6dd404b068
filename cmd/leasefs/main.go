// Command leasefs shows leases on shared storage as files.
package main

import (
	"os"

	"github.com/leasefs/leasefs/cmd/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
