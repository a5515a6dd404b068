package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/leasefs/leasefs/lease"
	"golang.org/x/sys/unix"
)

// OpCall is on a resource. It takes a Call, and is answered by a Result.
const OpCall Op = 3<<30 | replySize<<16 | 'L'<<8 | 0xf9 // _IOWR('L', 0xf9, char[4096])

// Verb says what a Call is for; see the functions of package fs.
type Verb string

const (
	SetTerms      Verb = "terms"
	WhyRefused    Verb = "why"
	SetExitStatus Verb = "exit"
	SetWholeNotes Verb = "whole"
	Pin           Verb = "pin"
	Unpin         Verb = "unpin"
	ShowHistory   Verb = "history" // reads give a list of lease.PastHold from then on, as JSON
)

// Call has users' text as bytes, which JSON leaves as they are.
type Call struct {
	Verb        Verb          `json:"verb"`
	Note        []byte        `json:"note,omitempty"`
	Slots       int           `json:"slots,omitempty"`
	OncePer     time.Duration `json:"once_per,omitempty"`
	RetryFailed bool          `json:"retry_failed,omitempty"`
	NoWait      bool          `json:"no_wait,omitempty"`
	Timeout     time.Duration `json:"timeout,omitempty"`
	HostName    []byte        `json:"host_name,omitempty"`
	ExitStatus  uint8         `json:"exit_status,omitempty"`
}

// CallWith carries those options that are not the daemon's business.
func CallWith(verb Verb, o lease.AcquireOptions) Call {
	return Call{Verb: verb, Note: []byte(o.Note), Slots: o.Slots, OncePer: o.OncePer, RetryFailed: o.RetryFailed, NoWait: o.NoWait}
}

// Options is the reverse.
func (c Call) Options() lease.AcquireOptions {
	return lease.AcquireOptions{Note: string(c.Note), Slots: c.Slots, OncePer: c.OncePer, RetryFailed: c.RetryFailed, NoWait: c.NoWait}
}

// DecodeCall returns what Send sent.
func DecodeCall(in []byte) (c Call, err error) {
	err = json.Unmarshal(bytes.TrimRight(in, "\x00"), &c)
	return c, err
}

// Result says more than an errno can.
type Result struct {
	Error   string `json:"error,omitempty"`
	Kind    string `json:"kind,omitempty"`
	Removed bool   `json:"removed,omitempty"`
}

// kinds are the errors that callers tell apart.
var kinds = []struct {
	name string
	err  error
}{
	{"held", unix.EAGAIN}, {"denied", os.ErrPermission}, {"not due", lease.ErrNotDue}, {"other slots", lease.ErrOtherSlots},
	{"invalid", lease.ErrInvalid}, {"too long", lease.ErrTooLong}, {"unsupported", lease.ErrUnsupported}, {"damaged", lease.ErrDamaged},
	{"read-only", unix.EROFS},
}

// ResultOf takes an error, or nil, and the errno that it would be given.
func ResultOf(err error, errno unix.Errno) (r Result) {
	if err != nil {
		r.Error = fmt.Sprintf("%.600s", err)
	}
	for _, kind := range kinds {
		if errors.Is(err, kind.err) || err != nil && errno != unix.EINVAL && errors.Is(errno, kind.err) {
			return Result{Error: r.Error, Kind: kind.name}
		}
	}
	return r
}

type remoteError struct {
	text string
	kind error
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.kind }

var errOlder = fmt.Errorf("%w: the mount runs an older leasefs; mount it again", lease.ErrUnsupported)

// Send makes a call on an open resource, and returns the daemon's error as its own.
func Send(fd int, c Call) (r Result, err error) {
	var buf [replySize]byte
	if !Encode(buf[:], c) {
		return r, fmt.Errorf("%w: a note or a host name", lease.ErrTooLong)
	} else if err := ioctl(fd, OpCall, buf[:]); err == unix.ENOTTY {
		return r, errOlder
	} else if err != nil {
		return r, err
	} else if err := json.Unmarshal(bytes.TrimRight(buf[:], "\x00"), &r); err != nil || r.Error == "" {
		return r, err
	}
	failure := remoteError{text: r.Error}
	for _, kind := range kinds {
		if kind.name == r.Kind {
			failure.kind = kind.err
		}
	}
	return r, failure
}
