package multicast

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/testkit/netnstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, unicastReplies bool) *Network {
	var running sync.WaitGroup
	n := Open(Protocol{
		Group4: netip.MustParseAddrPort("239.255.0.1:4000"), Group6: netip.MustParseAddrPort("[ff02::114]:4000"), Hops: 1, UnicastReplies: unicastReplies,
	}, slog.New(slog.DiscardHandler), func(work func(context.Context) error) { running.Go(func() { _ = work(t.Context()) }) })
	t.Cleanup(func() { n.Close(); running.Wait() })
	n.Sync([]Selection{{}})
	return n
}

func TestContainerNetworksAreLeftOut(t *testing.T) {
	for name, want := range map[string]bool{
		"eth0": true, "enp3s0.20": true, "wlan0": true, "br0": true, "br-lan": true, "bond0": true,
		"veth1a2b": false, "cni0": false, "cali123": false, "docker0": false, "br-0123456789ab": false, "flannel.1": false,
	} {
		if got := (Selection{}).Has(name); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestPacketsKeepToTheirLink(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		self.NeedMulticast()
		self.NewLAN().Attach(self, "eth0", "192.0.2.1/24")
		self.NewLAN().Attach(self, "eth1", "198.51.100.1/24")
		n := open(t, false)
		for _, iface := range n.Interfaces() {
			n.Send(iface, []byte(iface.String()))
		}
		for heard := 0; heard < 4; {
			select {
			case <-n.Ready():
			case <-time.After(10 * time.Second):
				t.Fatalf("heard %d packets on %v", heard, n.Interfaces())
			}
			for _, packet := range n.Take() {
				heard++
				if string(packet.Data) != packet.Interface.String() || packet.From.Port() != 4000 {
					t.Errorf("%s from %s was heard on %s", packet.Data, packet.From, packet.Interface)
				}
			}
		}
	})
}

func TestTakenPortIsToldAndMended(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		self.NeedMulticast()
		self.NewLAN().Attach(self, "eth0", "192.0.2.1/24")
		owner, err := net.ListenPacket("udp", ":4000")
		if err != nil {
			t.Fatal(err)
		}
		prober, querier := open(t, true), open(t, false)
		if warnings, err := prober.Health(Selection{}); err != nil || len(warnings) != 2 || !strings.Contains(warnings[0], "already in use") {
			t.Errorf("with a port of its own: %q, %v", warnings, err)
		}
		if _, err := querier.Health(Selection{}); err == nil || !strings.Contains(err.Error(), "already in use") {
			t.Errorf("without: %v", err)
		}
		_ = owner.Close()
		for _, n := range []*Network{prober, querier} {
			n.Sync([]Selection{{}})
			if warnings, err := n.Health(Selection{}); warnings != nil || err != nil {
				t.Errorf("afterwards: %q, %v", warnings, err)
			}
		}
	})
}

func TestInboxAndNotesAreBounded(t *testing.T) {
	var b inbox
	for range 100 {
		b.add(Packet{Data: make([]byte, MaxPacketBytes)})
	}
	if got := len(b.take()); got != 63 {
		t.Errorf("kept %d packets", got)
	}
	if got := Notes(strings.Split("lkjihgfedcb\x1bb", "")); !slices.Equal(got, strings.Split(`\x1b,b,c,d,e,f,g,h,i,j,and 2 more`, ",")) {
		t.Errorf("got %q", got)
	}
}
