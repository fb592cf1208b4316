package multicast

import (
	"net/netip"
	"sync"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	// MaxPacketBytes is the longest datagram that is read. Longer ones are dropped.
	MaxPacketBytes = 32 << 10
	maxInboxBytes  = 2 << 20
	packetOverhead = 128
)

// Packet is one datagram.
type Packet struct {
	// Interface is zero for an answer to SendTo.
	Interface Interface
	// From has a zone if it is an IPv6 link-local address.
	From netip.AddrPort
	Data []byte
}

// inbox empties the kernel's small buffers faster than packets can be parsed.
type inbox struct {
	ready async.Signal

	mu      sync.Mutex
	packets []Packet
	bytes   int
}

func (b *inbox) add(packet Packet) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if size := b.bytes + len(packet.Data) + packetOverhead; size <= maxInboxBytes {
		b.packets, b.bytes = append(b.packets, packet), size
		b.ready.Raise()
	}
}

func (b *inbox) take() []Packet {
	b.mu.Lock()
	defer b.mu.Unlock()
	packets := b.packets
	b.packets, b.bytes = nil, 0
	return packets
}
