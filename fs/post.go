package fs

import (
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/fs/internal/guard"
)

// post is a board and the guard that watches it. It serves one session, and is
// set up before the join so that a watchdog is never left to the daemon alone.
type post struct {
	space *space
	board *guard.Board
	guard *guard.Process // nil while it cannot be restarted; set under fs.mu
}

func (s *space) newPost() (*post, error) {
	f := s.fs
	board, err := guard.NewBoard(guard.Place{RunDir: f.runDir, Key: s.key(), Device: f.conn.Device, Lockspace: s.number})
	if err != nil {
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	process, err := guard.Start(board, f.watchdog)
	if err != nil {
		return nil, errors.Join(err, board.Close())
	}
	return &post{s, board, process}, nil
}

func (p *post) guarded() bool {
	if p.guard == nil {
		return false
	}
	select {
	case <-p.guard.Done():
		return false
	default:
		return true
	}
}

func (p *post) keepGuard() {
	if p.guarded() {
		return
	}
	if p.guard != nil {
		p.space.log.Warn("the guard has died; starting another")
		p.guard.Dismiss()
	}
	process, err := guard.Start(p.board, p.space.fs.watchdog)
	if err != nil && p.guard != nil {
		p.space.log.Error("no lease is granted until there is a guard again", "error", err)
	}
	p.space.fs.mu.Lock()
	defer p.space.fs.mu.Unlock()
	p.guard = process
}

func (p *post) close() {
	if p.guard != nil {
		p.guard.Dismiss()
	}
	if err := p.board.Close(); err != nil {
		p.space.log.Warn("cannot remove the list of holds", "error", err)
	}
}
