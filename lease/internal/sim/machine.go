package sim

import "syscall"

// Machine is what outlasts a process: an identity, and a kernel with writes in flight.
type Machine struct {
	world    *World
	id       uint64
	reserved map[string]*Host
}

// NewMachine returns a machine that is like no other.
func (w *World) NewMachine() *Machine {
	w.machines++
	return &Machine{world: w, id: w.machines, reserved: map[string]*Host{}}
}

// Start returns a new process on the machine.
func (m *Machine) Start() *Host {
	return &Host{world: m.world, on: m, uptime: m.world.UpTo(uptimeLimit)}
}

// Restart returns another process on h's machine.
func (h *Host) Restart() *Host { return h.on.Start() }

// Reboot forgets the machine's processes, which must have crashed. What becomes
// of their writes is up to each Fate.
func (m *Machine) Reboot() { clear(m.reserved) }

func (h *Host) Machine() uint64 { return h.on.id }

func (h *Host) Reserve(name string) (release func(), err error) {
	if owner, taken := h.on.reserved[name]; taken && (!owner.crashed || owner.writing > 0) {
		return nil, syscall.EADDRINUSE
	}
	h.on.reserved[name] = h
	return func() { delete(h.on.reserved, name) }, nil
}
