//go:build e2e

package network

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/opcua"
)

// opcuaPlant is a node and two machines, 192.0.2.20 and 192.0.2.21.
type opcuaPlant struct {
	t        *testing.T
	node     *netnstest.Host
	machines [2]*netnstest.Host
	cables   [2]*netnstest.Port
}

func newOPCUAPlant(t *testing.T, node *netnstest.Host) *opcuaPlant {
	p, lan := &opcuaPlant{t: t, node: node}, node.NewLAN()
	node.Cover("/etc/hosts", "127.0.0.1 localhost\n192.0.2.21 press.example\n")
	lan.Attach(node, "eth0", "192.0.2.1/24")
	for i := range p.machines {
		p.machines[i] = node.NewHost()
		p.cables[i] = lan.Attach(p.machines[i], "eth0", fmt.Sprintf("192.0.2.2%d/24", i))
		p.machines[i].IP("route add default dev eth0")
	}
	return p
}

func (p *opcuaPlant) start(host *netnstest.Host, args ...string) *netnstest.Program {
	return host.Start(nodeScript(p.t, "opcua", "opcua.js", args...))
}

func (p *opcuaPlant) discover(standard string) *handlertest.Run {
	handler, err := opcua.New(opcua.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		p.t.Fatal(err)
	}
	return handlertest.Start(p.t, handler, "scanIntervalSeconds: 1\ngraceSeconds: 1\nopcuaDiscoveryMethod:\n  standard: "+standard)
}

// connects waits for these URLs, and then has node-opcua's client open a session at each.
func (p *opcuaPlant) connects(run *handlertest.Run, want ...string) discovery.Result {
	p.t.Helper()
	result := run.Count(len(want))
	var urls []string
	for _, device := range result.Devices {
		urls = append(urls, device.Properties["OPCUA_DISCOVERY_URL"])
	}
	if !slices.Equal(urls, want) {
		p.t.Fatalf("got %v, want %v", urls, want)
	}
	if output := p.node.Output(nodeScript(p.t, "opcua", "opcua.js", append([]string{"client"}, urls...)...)); strings.Count(output, "is Running") != len(urls) {
		p.t.Fatalf("the client says: %s", output)
	}
	return result
}

func TestOPCUAClonesThatAdvertiseUselessHosts(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		p := newOPCUAPlant(t, self)
		first, second := p.start(p.machines[0], "server", "4840", "3f9c01ab", "plc"), p.start(p.machines[1], "server", "4840", "localhost", "plc")
		first.Await("serving opc.tcp://3f9c01ab:4840")
		second.Await("serving opc.tcp://localhost:4840")
		run := p.discover("{discoveryUrls: ['opc.tcp://192.0.2.20:4840/', 'opc.tcp://192.0.2.21:4840/']}")
		devices := p.connects(run, "opc.tcp://192.0.2.20:4840/UA/Line", "opc.tcp://192.0.2.21:4840/UA/Line").Devices
		if a, b := devices[0], devices[1]; a.Identity == b.Identity || !a.Shared || a.Properties["OPCUA_APPLICATION_URI"] != "urn:example:plc" {
			t.Errorf("got %+v", devices)
		}

		p.cables[0].Cut()
		run.Until("a warning that removes nothing", func(result discovery.Result) bool { return len(result.Warnings) == 1 && len(result.Devices) == 2 })
		run.Count(1)
		second.Stop()
		run.Until("an error", func(result discovery.Result) bool {
			return strings.Contains(fmt.Sprint(result.Err), "connection refused")
		})
		run.Count(0)
		p.cables[0].Mend()
		if back := run.Count(1).Devices[0]; back.Identity != devices[0].Identity {
			t.Errorf("it came back as %+v", back)
		}
	})
}

func TestOPCUADiscoveryServer(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		p := newOPCUAPlant(t, self)
		const directory = "opc.tcp://192.0.2.20:4840"
		p.start(p.machines[0], "directory", "4840", "192.0.2.20").Await("serving")
		servers := []*netnstest.Program{
			p.start(p.machines[0], "server", "4841", "3f9c01ab", "oven", directory),
			p.start(p.machines[0], "server", "4842", "localhost", "mixer", directory),
			p.start(p.machines[1], "server", "4840", "press.example", "press", directory),
		}
		for _, server := range servers {
			server.Await("registered")
		}
		run := p.discover("{discoveryUrls: '" + directory + "'}")
		p.connects(run, "opc.tcp://192.0.2.20:4841/UA/Line", "opc.tcp://192.0.2.20:4842/UA/Line", "opc.tcp://press.example:4840/UA/Line")

		servers[2].Stop() // It stays in the directory, whose own port must not be taken for it.
		if warnings := fmt.Sprint(run.Count(2).Warnings); !strings.Contains(warnings, `"press", which this node cannot reach`) {
			t.Errorf("the warnings are %s", warnings)
		}
	})
}

func TestOPCUADefaultURLIsLocal(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		p := newOPCUAPlant(t, self)
		p.start(self, "server", "4840", "localhost", "plc").Await("serving")
		if device := p.connects(p.discover("{}"), "opc.tcp://localhost:4840/UA/Line").Devices[0]; device.Shared {
			t.Errorf("%+v is shared", device)
		}
	})
}
