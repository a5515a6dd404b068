package repair

import (
	"bytes"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// refusal says why a repair is not safe now, and what to do about that.
type refusal string

func (r refusal) Error() string { return string(r) }

const errChanged = refusal("it changed during the repair; run check again")

// writer is the only way in which a repair writes.
type writer struct {
	*space
	// member, if set, must still be joined.
	member *slots.Member
	// announce, if set, must precede a write to the sector of an entry, or with 0 to the header.
	announce func(entry int) error
	// window, if set, checks that a write is safe, and says for how long from
	// the moment that it was called.
	window func() (time.Duration, error)
}

// replace saves a sector's bytes and then, if it still has them, writes others.
func (w writer) replace(at place, old, repaired []byte) error {
	if err := w.Save(at.Path, at.offset, old); err != nil {
		return err
	}
	began, window := w.env.Now(), w.usual.IO
	if w.window != nil {
		var err error
		if window, err = w.window(); err != nil {
			return err
		}
	}
	if err := w.checkUnchanged(at, old); err != nil {
		return err
	}
	left, dev := began+window-w.env.Now(), at.Device
	if left <= 0 {
		return refusal(fmt.Sprintf("the storage took more than the I/O timeout of %v to answer; repair again", window))
	}
	if w.member != nil {
		dev = w.member.Gate(dev)
	}
	if err := dev.Write(repaired, at.offset, left); err != nil {
		return fmt.Errorf("writing %s at offset %d, which may be old or new now: %w", at.Path, at.offset, err)
	}
	return nil
}

func (s *space) checkUnchanged(at place, old []byte) error {
	now, err := s.read(at, int64(len(old)))
	if err == nil && !bytes.Equal(now, old) {
		return errChanged
	}
	return err
}
