package paxos

import (
	"errors"
	"testing"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func TestRemakeShowsOnAnyMajority(t *testing.T) {
	tell(t, func(s *story) {
		for disk := range s.disks {
			ondisk.Block{Tag: ondisk.Tag{Generation: 1}, Queue: ondisk.Queue{Ticket: 5}}.Encode(s.sector(disk, 1))
		}
		for nonce, disks := range []string{"01", "12", "02", "12"} {
			s.reads, s.writes = disks, disks
			s.want("Remake", s.claim(successor).Remake(uint64(nonce)), nil)
			for _, s.reads = range []string{"01", "02", "12"} {
				if status, err := s.claim(rival).area.Inspect(); err != nil || status.Edition.Remade != uint64(nonce) || len(status.Waiters) > 0 {
					s.Errorf("after nonce %d, disks %s show edition %v and the waiters %v: %v", nonce, s.reads, status.Edition, status.Waiters, err)
				}
			}
		}
	})
}

func TestAHolderKeepsACopyOfTheLife(t *testing.T) {
	tell(t, func(s *story) {
		ondisk.Block{Edition: ondisk.Edition{Life: 9, Remade: 4}}.Encode(s.sector(0, 1))
		c := s.claim(rival)
		s.want("a hold", errors.Join(c.Acquire(background), c.Release()), nil)
		if got := s.block(0, rival.Host).Edition; got != (ondisk.Edition{Life: 9}) {
			s.Errorf("its block has %v", got)
		}
	})
}
