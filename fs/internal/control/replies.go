package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/lease"
)

const maxNamedHolds = 8

// UnmountReply answers OpUnmount.
type UnmountReply struct {
	PID   int      `json:"pid"`
	Holds []string `json:"holds,omitempty"`
	Error string   `json:"error,omitempty"`
}

// Busy is the reply while leases are held. It names as many as fit, where a byte can take up six.
func Busy(holds []string) UnmountReply {
	slices.Sort(holds)
	room := replySize - 100 // less the other fields, and the count
	for i, hold := range holds {
		text, _ := json.Marshal(hold) // no string fails
		if room -= len(text) + 1; room < 0 || i == maxNamedHolds {
			holds = append(holds[:i], fmt.Sprintf("and %d more", len(holds)-i))
			break
		}
	}
	return UnmountReply{PID: os.Getpid(), Holds: holds}
}

// Unmounted is the reply once the mount has gone, with the outcome of leaving.
func Unmounted(err error) UnmountReply {
	reply := UnmountReply{PID: os.Getpid()}
	if err != nil {
		reply.Error = fmt.Sprintf("%.600s", err)
	}
	return reply
}

// RequestReply answers OpRequest.
type RequestReply struct {
	HostID   int    `json:"host_id"`
	Error    string `json:"error,omitempty"`
	Unusable bool   `json:"unusable,omitempty"` // the error is a damaged or unsupported record
}

// RequestFailed is the reply for trouble that no errno would explain.
func RequestFailed(err error) RequestReply {
	return RequestReply{
		Error:    fmt.Sprintf("%.600s", lease.Printable(err.Error())),
		Unusable: errors.Is(err, lease.ErrDamaged) || errors.Is(err, lease.ErrUnsupported),
	}
}

// As many as are sure to fit in a reply.
const (
	maxNamedWaiters = 64
	maxNamedOwners  = 16
)

// Details answers OpDetails. It is fs.Details, which explains the fields, so it may export nothing else.
type Details struct {
	Held      map[int]time.Duration `json:"held,omitempty"`
	Waiting   int                   `json:"waiting,omitempty"`
	Waiters   []int                 `json:"waiters,omitempty"`
	Owners    []int                 `json:"owners,omitempty"`
	Commands  map[int][]byte        `json:"commands,omitempty"`
	Silent    time.Duration         `json:"silent,omitempty"`
	Expiry    time.Duration         `json:"expiry,omitempty"`
	FencingIn time.Duration         `json:"fencing_in,omitempty"`
}

// SetWaiters counts them all, and names the first.
func SetWaiters(d *Details, waiters []*proc.Process) {
	d.Waiting, d.Commands = len(waiters), map[int][]byte{}
	for _, w := range waiters[:min(len(waiters), maxNamedWaiters)] {
		d.Waiters, d.Commands[w.PID] = append(d.Waiters, w.PID), []byte(w.Command)
	}
}

// SetOwners follows SetWaiters, and names the first.
func SetOwners(d *Details, owners []*proc.Process) {
	for _, o := range owners[:min(len(owners), maxNamedOwners)] {
		d.Owners, d.Commands[o.PID] = append(d.Owners, o.PID), []byte(o.Command)
	}
}
