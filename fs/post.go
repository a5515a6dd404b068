package fs

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/guard"
)

// post is a board and the guard that watches it. It serves one session, and is
// set up before the join so that a watchdog is never left to the daemon alone.
type post struct {
	space *space
	board *guard.Board
	guard atomic.Pointer[guard.Process] // the latest, which may have died

	closing chan struct{}
	keeper  sync.WaitGroup
}

func (s *space) newPost() (*post, error) {
	f := s.fs
	board, err := guard.NewBoard(guard.Place{RunDir: f.runDir, Key: s.key(), Device: f.conn.Device, Lockspace: s.number})
	if err != nil {
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	process, err := guard.Start(board, f.watchdog, s.name, f.guardLog)
	if err != nil {
		return nil, errors.Join(err, board.Close())
	}
	p := &post{space: s, board: board, closing: make(chan struct{})}
	p.guard.Store(process)
	p.keeper.Go(p.keepGuard)
	return p, nil
}

func (p *post) guarded() bool {
	select {
	case <-p.guard.Load().Done():
		return false
	default:
		return true
	}
}

// keepGuard runs apart from the stopping of holders, since a start can stall.
func (p *post) keepGuard() {
	for failing := false; ; {
		select {
		case <-p.guard.Load().Done():
		case <-p.closing:
			return
		}
		process, err := guard.Start(p.board, p.space.fs.watchdog, p.space.name, p.space.fs.guardLog)
		if err == nil {
			p.space.log.Warn("the guard died, and another has been started")
			p.guard.Swap(process).Dismiss()
		} else if !failing {
			p.space.log.Error("no lease is granted until there is a guard again", "error", err)
		}
		if failing = err != nil; failing {
			time.Sleep(watchTick)
		}
	}
}

func (p *post) close() {
	close(p.closing)
	p.keeper.Wait()
	p.guard.Load().Dismiss()
	if err := p.board.Close(); err != nil {
		p.space.log.Warn("cannot remove the list of holds", "error", err)
	}
}
