package netnstest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// LAN is a switch that floods multicast.
type LAN struct {
	bridge *Host
	ports  int
}

// NewLAN returns a LAN with nothing attached.
func (h *Host) NewLAN() *LAN {
	bridge := h.NewHost()
	bridge.IP("link add lan up type bridge mcast_snooping 0")
	return &LAN{bridge: bridge}
}

// Port is the switch's end of a cable.
type Port struct {
	lan  *LAN
	name string
}

// Attach gives host an interface on the LAN, with addresses such as 192.0.2.1/24. It adds no default route.
func (l *LAN) Attach(host *Host, name string, addresses ...string) *Port {
	host.t.Helper()
	l.ports++
	port := &Port{lan: l, name: fmt.Sprintf("port%d", l.ports)}
	add := exec.Command(ipProgram(), "link", "add", port.name, "up", "type", "veth", "peer", "name", name, "netns", "/proc/self/fd/3")
	add.ExtraFiles = []*os.File{host.namespace}
	l.bridge.Output(add)
	for _, address := range addresses {
		host.IP("address add " + address + " dev " + name)
	}
	host.IP("link set " + name + " up")
	port.Mend()
	host.await(name+" to come up", func() bool {
		state := host.IP("address show dev " + name)
		return strings.Contains(state, "state UP") && !strings.Contains(state, "tentative")
	})
	return port
}

// Cut drops all packets in silence: the host's interface stays up.
func (p *Port) Cut() { p.lan.bridge.IP("link set " + p.name + " nomaster") }

// Mend undoes Cut.
func (p *Port) Mend() {
	bridge := p.lan.bridge
	bridge.IP("link set " + p.name + " master lan")
	bridge.await(p.name+" to forward", func() bool {
		return strings.Contains(bridge.IP("-details link show dev "+p.name), "state forwarding")
	})
}
