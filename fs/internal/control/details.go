package control

import (
	"os"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

const maxNamedWaiters = 64 // as many as are sure to fit in a reply

// Details answers OpDetails. The type of that name in package fs explains the fields.
type Details struct {
	Held      map[int]time.Duration `json:"held,omitempty"`
	Waiting   int                   `json:"waiting,omitempty"`
	Waiters   []int                 `json:"waiters,omitempty"`
	Commands  map[int][]byte        `json:"commands,omitempty"`
	Silent    time.Duration         `json:"silent,omitempty"`
	Expiry    time.Duration         `json:"expiry,omitempty"`
	FencingIn time.Duration         `json:"fencing_in,omitempty"`
}

// DetailsOf asks about a file that has just been read.
func DetailsOf(file *os.File) (d Details, err error) {
	err = askOpen(int(file.Fd()), OpDetails, &d)
	return d, err
}

// SetWaiters counts them all, and names the first.
func (d *Details) SetWaiters(waiters []*proc.Process) {
	d.Waiting, d.Commands = len(waiters), map[int][]byte{}
	for _, w := range waiters[:min(len(waiters), maxNamedWaiters)] {
		d.Waiters, d.Commands[w.PID] = append(d.Waiters, w.PID), []byte(w.Command)
	}
}
