package member

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Machine is this one, as a user of a lockspace. A slot that was not left stays with its
// machine, which alone can tell that the process has ended, and its writes too.
type Machine struct {
	Env  env.Env
	UUID [16]byte
	// Disks are nil where they have not been found.
	Disks   []blockio.Device
	Timeout time.Duration
}

// MachineOf takes the disks as they are now.
func MachineOf(s *store.Set) Machine {
	m := Machine{Env: s.Env, UUID: s.UUID, Timeout: s.Timeout}
	for _, d := range s.Config().Members {
		m.Disks = append(m.Disks, d.File())
	}
	return m
}

func (m Machine) origin() layout.Origin {
	return layout.Origin{Machine: m.Env.Machine(), Boot: m.Env.Boot(), Namespace: m.Env.Namespace(), Shares: m.shares()}
}

func (m Machine) shares() uint32 {
	if shares := files.Shares(m.Disks...); len(shares) > 0 {
		return crc32.ChecksumIEEE(fmt.Append(nil, shares)) | 1
	}
	return 0
}

// reserve takes the name that a slot's owner keeps until it has left, or the kernel has finished with it.
func (m Machine) reserve(slot int) (release func(), err error) {
	return m.Env.Reserve(fmt.Sprintf("%x/%d", m.UUID, slot))
}

// hasExited reports whether a process that ran beside us has.
func (m Machine) hasExited(slot int, there layout.Origin) bool {
	if here := m.origin(); there.Machine != here.Machine || there.Boot != here.Boot || there.Namespace != here.Namespace {
		return false
	}
	return !m.Runs(slot)
}

// Runs reports whether a process beside us may have the slot.
func (m Machine) Runs(slot int) bool {
	release, err := m.reserve(slot)
	if err == nil {
		release()
	}
	return err != nil
}

func (m Machine) hasRebooted(there layout.Origin) bool {
	here := m.origin()
	return there.Machine == here.Machine && there.Boot != here.Boot && there.Boot != 0 && here.Boot != 0
}

// CanWrite reports whether a write of a host that is gone may yet land, as far as a
// process that has run for so long can tell.
func (m Machine) CanWrite(slot int, beat layout.Heartbeat, running time.Duration) bool {
	there, waited := beat.Origin, running > beat.Timeouts.Dead()
	switch {
	case m.hasRebooted(there):
		return !waited
	case !m.hasExited(slot, there) || there.Boot == 0 && !waited:
		return true
	case there.Shares == 0:
		return false // only on a share can a write outlive its process
	}
	return there.Shares != m.shares() || slices.Contains(m.Disks, nil) || files.Drain(m.Timeout, m.Disks...) != nil
}

// findEnded looks for this machine's earlier hosts. The leases of one whose holders
// can be stopped need not wait to expire.
func (j *joiner) findEnded(ctx context.Context) error {
	for _, m := range j.Former {
		if beat, _ := j.set.Standing(m.Own.Slot); beat.Nonce == m.nonce {
			j.ended = append(j.ended, m.Own)
		}
	}
	var orphaned []layout.Owner
	for _, p := range j.set.Peers() {
		if p.Gone {
			continue
		}
		exited := j.machine.hasExited(p.Slot, p.Origin)
		if exited && j.Fence != 0 && p.Origin.Fence == j.Fence && p.Origin.Boot != 0 {
			orphaned = append(orphaned, p.Owner())
		} else if exited || j.machine.hasRebooted(p.Origin) {
			j.outlived = append(j.outlived, p.Owner())
		}
	}
	if len(orphaned) == 0 {
		return nil
	}
	j.ended = append(j.ended, orphaned...)
	return j.StopOrphans(ctx)
}
