// Package scrape answers Prometheus. It speaks just enough HTTP for that, since
// net/http would double the executable that the daemon and each guard lock in memory.
package scrape

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// Clients that stall or flood must cost the daemon neither memory nor descriptors.
	maxClients = 16
	maxRequest = 16 << 10
	patience   = 5 * time.Second
)

// IsAddress reports whether Listen could take the address.
func IsAddress(address string) bool {
	const maxSocketPath = 107
	if strings.HasPrefix(address, "/") {
		return len(address) <= maxSocketPath
	}
	_, port, _ := net.SplitHostPort(address)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

// Listen listens on HOST:PORT, or on the Unix socket at an absolute path.
func Listen(address string) (net.Listener, error) {
	if !strings.HasPrefix(address, "/") {
		return net.Listen("tcp", address)
	}
	l, err := net.Listen("unix", address)
	if err != nil && abandoned(address) && os.Remove(address) == nil {
		return net.Listen("unix", address)
	}
	return l, err
}

// abandoned reports whether a path is the socket of a daemon that was killed.
func abandoned(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return false
	}
	conn, err := net.DialTimeout("unix", path, patience)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Serve answers GET /metrics with what page returns, until l is closed.
func Serve(l net.Listener, page func() []byte) {
	for clients := make(chan struct{}, maxClients); ; {
		clients <- struct{}{}
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		go func() {
			defer func() { <-clients }()
			if err != nil {
				time.Sleep(time.Second) // out of descriptors, most likely
				return
			}
			defer conn.Close()
			if conn.SetDeadline(time.Now().Add(patience)) == nil {
				answer(conn, page)
			}
		}()
	}
}

func answer(conn io.ReadWriter, page func() []byte) {
	method, path, ok := readRequest(conn)
	status, body := "200 OK", []byte("the metrics are at GET /metrics\n")
	switch {
	case !ok:
		status = "400 Bad Request"
	case path != "/metrics":
		status = "404 Not Found"
	case method != "GET" && method != "HEAD":
		status = "405 Method Not Allowed"
	default:
		body = page()
	}
	reply := fmt.Appendf(nil, "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"+
		"Content-Length: %d\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n", status, len(body))
	if method != "HEAD" {
		reply = append(reply, body...)
	}
	_, _ = conn.Write(reply) // a client that has gone is nobody's trouble
}

// readRequest reads to the end of the headers, none of which matters.
func readRequest(r io.Reader) (method, path string, ok bool) {
	lines := bufio.NewScanner(io.LimitReader(r, maxRequest))
	lines.Scan()
	words := strings.Fields(lines.Text())
	if len(words) != 3 || !strings.HasPrefix(words[2], "HTTP/1.") {
		return "", "", false
	}
	path, _, _ = strings.Cut(words[1], "?")
	for lines.Scan() {
		if lines.Text() == "" {
			return words[0], path, true
		}
	}
	return "", "", false
}
