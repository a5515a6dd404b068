package cluster

import (
	"bufio"
	"encoding/binary"
	"io"
	"sync"
)

// A guest's number is the last byte of its MAC address, and a host's ID.
const serverNumber = 0

// network carries Ethernet frames between the server and each host.
type network struct {
	mu    sync.Mutex
	ports map[int]chan []byte
	links map[linkKey]*link
}

type linkKey struct {
	host    int
	address byte
}

func newNetwork() *network {
	return &network{ports: map[int]chan []byte{}, links: map[linkKey]*link{}}
}

// link returns the path between a host and one of the server's addresses.
func (n *network) link(host int, address byte) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	key := linkKey{host, address}
	if n.links[key] == nil {
		n.links[key] = &link{}
	}
	return n.links[key]
}

// serve carries a guest's frames until its qemu ends. Each has its length before it.
func (n *network) serve(number int, socket io.ReadWriter) {
	var writer sync.WaitGroup
	defer writer.Wait()
	port := make(chan []byte, 1024)
	n.plug(number, port)
	defer close(port)
	defer n.plug(number, nil)
	writer.Go(func() {
		for frame := range port {
			// The reader notices a broken socket.
			_, _ = socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		}
	})
	for in := bufio.NewReader(socket); ; {
		var length uint32
		if binary.Read(in, binary.BigEndian, &length) != nil {
			return
		}
		frame := make([]byte, length)
		if _, err := io.ReadFull(in, frame); err != nil {
			return
		}
		n.route(number, frame)
	}
}

func (n *network) plug(number int, port chan []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ports[number] = port
}

func (n *network) route(from int, frame []byte) {
	to, broadcast := int(frame[5]), frame[0]&1 != 0
	if packet := frame[14:]; binary.BigEndian.Uint16(frame[12:]) == 0x0800 {
		source, destination := packet[15], packet[19]
		if from == serverNumber && n.link(to, source).isCut() || from != serverNumber && !n.link(from, destination).carries(tcpData(packet)) {
			return
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for number, port := range n.ports {
		if number == to || broadcast && number != from {
			select {
			case port <- frame:
			default: // the guest is off, or paused
			}
		}
	}
}

func tcpData(packet []byte) []byte {
	const tcp = 6
	if packet[9] != tcp {
		return nil
	}
	segment := packet[4*int(packet[0]&0xF) : binary.BigEndian.Uint16(packet[2:])]
	return segment[4*int(segment[12]>>4):]
}
