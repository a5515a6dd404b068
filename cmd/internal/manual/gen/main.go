// Command gen writes the man pages and completions for scripts/package.
package main

import (
	"log"
	"os"
	"strconv"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/manual"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: gen DIRECTORY SECONDS_SINCE_1970")
	}
	seconds, err := strconv.ParseInt(os.Args[2], 10, 64)
	if err == nil {
		err = manual.Write(os.Args[1], time.Unix(seconds, 0))
	}
	if err != nil {
		log.Fatal(err)
	}
}
