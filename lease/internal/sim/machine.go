package sim

import "syscall"

// Machine is what outlasts a process: an identity, and a kernel with writes in flight.
type Machine struct {
	world    *World
	id       uint64
	boots    uint32
	reserved map[reservation]*Host
}

type reservation struct {
	namespace uint64
	name      string
}

// NewMachine returns a machine that is like no other.
func (w *World) NewMachine() *Machine {
	w.machines++
	return &Machine{world: w, id: w.machines, boots: 1, reserved: map[reservation]*Host{}}
}

// Clone returns a machine that runs beside m, and differs only in its boots.
func (m *Machine) Clone() *Machine {
	clone := m.world.NewMachine()
	clone.id, clone.boots = m.id, uint32(clone.id)<<16
	return clone
}

// Start returns a new process on the machine.
func (m *Machine) Start() *Host {
	return &Host{world: m.world, on: m, boot: m.boots, uptime: m.world.UpTo(uptimeLimit)}
}

// Restart returns another process on h's machine.
func (h *Host) Restart() *Host { return h.on.Start() }

// Contain moves a process that has done nothing yet to a namespace of its own.
func (h *Host) Contain() *Host {
	h.namespace = h.Random()
	return h
}

// Reboot reboots h's machine.
func (h *Host) Reboot() { h.on.Reboot() }

// Reboot forgets the machine's processes, which must have crashed. What becomes
// of their writes is up to each Fate.
func (m *Machine) Reboot() {
	m.boots++
	clear(m.reserved)
}

func (h *Host) Machine() uint64   { return h.on.id }
func (h *Host) Boot() uint32      { return h.boot }
func (h *Host) Namespace() uint64 { return h.namespace }

func (h *Host) Reserve(name string) (release func(), err error) {
	r := reservation{h.namespace, name}
	if owner, taken := h.on.reserved[r]; taken && (!owner.crashed || owner.writing > 0) {
		return nil, syscall.EADDRINUSE
	}
	h.on.reserved[r] = h
	return func() { delete(h.on.reserved, r) }, nil
}
