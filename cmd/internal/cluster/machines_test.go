package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

const diskSize = 2 << 30

// machines are the server and its hosts.
type machines struct {
	storages []storage
	network  *network
	server   *guest
	hosts    []*guest
}

func newMachines(storages []storage, hosts int) (*machines, error) {
	m := &machines{storages: storages, network: newNetwork()}
	m.server = &guest{name: "server", number: serverNumber, network: m.network}
	disks := []lun{{"vda", 512, 512}}
	for _, s := range allStorages() {
		m.server.addresses, disks = append(m.server.addresses, ip(s.address)), append(disks, s.luns...)
	}
	for _, d := range disks {
		file := filepath.Join(*workDir, d.disk)
		if err := errors.Join(os.WriteFile(file, nil, 0o600), os.Truncate(file, diskSize)); err != nil {
			return nil, err
		}
		// This machine's page cache outlasts a guest, so it needs no flushing.
		m.server.options = append(m.server.options,
			"-drive", fmt.Sprintf("id=%s,file=%s,format=raw,if=none,cache=unsafe,discard=unmap", d.disk, file),
			"-device", fmt.Sprintf("virtio-blk-pci,drive=%s,logical_block_size=%d,physical_block_size=%d", d.disk, d.logical, d.physical))
	}
	for n := 1; n <= hosts; n++ {
		m.hosts = append(m.hosts, &guest{name: fmt.Sprint("host", n), number: n, addresses: []string{ip(byte(100 + n))}, network: m.network})
	}
	return m, nil
}

// powerOn boots whichever machines are off, and attaches the storages.
func (m *machines) powerOn() error {
	served := sync.OnceValue(func() error {
		if m.server.boot != nil {
			return nil
		}
		if err := m.server.powerOn(); err != nil {
			return err
		}
		return m.runForEachStorage(m.server, storage.serveCommand)
	})
	var tasks sync.WaitGroup
	errs := make([]error, len(m.hosts))
	for i, h := range m.hosts {
		if h.boot == nil {
			tasks.Go(func() {
				if errs[i] = h.powerOn(); errs[i] == nil && served() == nil {
					errs[i] = m.runForEachStorage(h, storage.attachCommand)
				}
			})
		}
	}
	err := served()
	tasks.Wait()
	return errors.Join(err, errors.Join(errs...))
}

func (m *machines) runForEachStorage(g *guest, command func(storage) string) error {
	for _, s := range m.storages {
		if _, err := g.run(command(s)); err != nil {
			return fmt.Errorf("%w\n%s", err, g.console())
		}
	}
	return nil
}

func (m *machines) powerOff() {
	for _, h := range m.hosts {
		h.powerOff()
	}
	m.server.powerOff()
}

func (m *machines) resume() (err error) {
	for _, h := range m.hosts {
		if h.boot != nil {
			err = errors.Join(err, h.resume())
		}
	}
	return err
}

// reset returns when the machine is back, with its storages.
func (m *machines) reset(g *guest) error {
	g.powerOff()
	return m.powerOn()
}
