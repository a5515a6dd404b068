package lease_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/leasefs/leasefs/lease"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)

	// Once the storage exists, hosts use lease.Open and Lockspace.Join instead.
	lockspace, host, err := lease.Create(ctx, filepath.Join(dir, "leases.img"), "jobs",
		lease.FormatOptions{}, lease.Options{}, lease.JoinOptions{HostID: 1, HostName: "web1"})
	check(err)
	defer lockspace.Close()

	backup, _, err := host.Create(ctx, "backup")
	check(err)
	held, err := host.Acquire(ctx, backup, lease.AcquireOptions{})
	check(err)

	// Work goes here, and must stop when held.Context() ends.
	fmt.Println("has a token:", held.Token() > 0)
	_, err = host.Acquire(ctx, backup, lease.AcquireOptions{NoWait: true})
	fmt.Println(err)

	check(held.Release())
	check(host.Leave())
	// Output:
	// has a token: true
	// "backup" is held by host 1 (generation 1)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
