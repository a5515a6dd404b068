package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/gofrs/flock"
)

func main() {
	var err error
	lock, got := flock.New(os.Args[2], flock.SetFlag(os.O_CREATE|os.O_RDWR)), true
	switch os.Args[1] {
	case "wait":
		err = lock.Lock()
	case "try":
		got, err = lock.TryLock()
	case "timeout":
		ctx, cancel := context.WithTimeout(context.Background(), time.Second/2)
		defer cancel()
		got, err = lock.TryLockContext(ctx, time.Second/20)
	case "share":
		err = lock.RLock()
	}
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		log.Fatal(err)
	} else if !got {
		fmt.Println("busy")
		return
	}
	fmt.Println("got")
	os.Stdin.Read(make([]byte, 1))
	if err := lock.Unlock(); err != nil {
		log.Fatal(err)
	}
	io.Copy(io.Discard, os.Stdin)
}
