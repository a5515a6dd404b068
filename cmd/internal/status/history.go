package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/lease"
)

// History is the shape of "leasefs history --json".
type History struct {
	Version int    `json:"version"`
	Holds   []Hold `json:"holds"`
}

// Hold is one that has ended, or goes on.
type Hold struct {
	HostName   string     `json:"host_name"`
	Command    *string    `json:"command"`
	Token      *uint64    `json:"token"`
	Start      time.Time  `json:"start"`
	End        *time.Time `json:"end"`
	Outcome    string     `json:"outcome"`
	ExitStatus *int       `json:"exit_status"`
}

// HistoryOf takes what a mount has given.
func HistoryOf(holds []lease.PastHold) History {
	history := History{Version: 1, Holds: []Hold{}}
	for _, h := range holds {
		hold := Hold{
			HostName: plain.Message(h.HostName), Command: unlessZero(plain.Message(h.Command)), Token: unlessZero(h.Token),
			Start: h.Began.UTC(), End: unlessZero(h.Ended.UTC()), Outcome: h.Outcome,
		}
		if h.Outcome == "exited" {
			hold.ExitStatus = &h.ExitStatus
		}
		history.Holds = append(history.Holds, hold)
	}
	return history
}

// Text has local times.
func (h History) Text() string {
	var rows [][]cell
	for _, hold := range h.Holds {
		command, token, end, outcome := "", "", "", hold.Outcome
		if hold.Command != nil {
			command = *hold.Command
		}
		if hold.Token != nil {
			token = fmt.Sprint(*hold.Token)
		}
		if hold.End != nil {
			end = hold.End.Local().Format(time.DateTime)
		}
		if hold.ExitStatus != nil {
			outcome = fmt.Sprint("exit ", *hold.ExitStatus)
		}
		rows = append(rows, []cell{words(hold.HostName), words(command), words(token), words(hold.Start.Local().Format(time.DateTime)), words(end), words(outcome)})
	}
	var s screen
	s.table([]string{"HOST", "COMMAND", "TOKEN", "START", "END", "OUTCOME"}, slices.Values(rows))
	return s.String()
}
