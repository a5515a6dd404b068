package scrape

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener whose clients run on synctest's clock.
type pipes struct {
	net.Listener
	backlog chan net.Conn
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.backlog; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) dial() net.Conn {
	ours, theirs := net.Pipe()
	p.backlog <- theirs
	return ours
}

// get returns the status line, and how long that took behind clients that say nothing.
func get(t *testing.T, silent int, request string) (status string, took time.Duration) {
	synctest.Test(t, func(*testing.T) {
		l := pipes{backlog: make(chan net.Conn, silent+1)}
		defer close(l.backlog)
		go Serve(l, func() []byte { return nil })
		for range silent {
			defer l.dial().Close()
		}
		began, conn := time.Now(), l.dial()
		defer conn.Close()
		go io.WriteString(conn, request)
		status, _ = bufio.NewReader(conn).ReadString('\r')
		took = time.Since(began)
	})
	return strings.TrimSpace(status), took
}

func TestSeventeenthClientWaitsForASilentOneToBeDropped(t *testing.T) {
	for silent, want := range map[int]time.Duration{15: 0, 16: 5 * time.Second} {
		if status, took := get(t, silent, "GET /metrics HTTP/1.1\r\n\r\n"); status != "HTTP/1.1 200 OK" || took != want {
			t.Errorf("behind %d: %q after %v, want it after %v", silent, status, took, want)
		}
	}
}

func TestRequestIsLimited(t *testing.T) {
	const head, end = "GET /metrics HTTP/1.1\r\nX: ", "\r\n\r\n"
	for size, want := range map[int]string{16 << 10: "HTTP/1.1 200 OK", 16<<10 + 2: "HTTP/1.1 400 Bad Request"} {
		if status, _ := get(t, 0, head+strings.Repeat("x", size-len(head+end))+end); status != want {
			t.Errorf("%d bytes: %q, want %q", size, status, want)
		}
	}
}
