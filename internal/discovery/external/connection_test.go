package external

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/discovery"
)

// pod holds a TCP address for a whole test, and hands it from one program to the next.
type pod struct {
	t        *testing.T
	listener *net.TCPListener
}

func newPod(t *testing.T) pod {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return pod{t, listener}
}

func (p pod) registration() *protocol.RegisterDiscoveryHandlerRequest {
	return &protocol.RegisterDiscoveryHandlerRequest{Name: "x", Endpoint: "http://" + p.listener.Addr().String(), EndpointType: protocol.EndpointType_NETWORK}
}

// run starts a program at the address. It does not register.
func (p pod) run(discover script) *peer {
	file, err := p.listener.File()
	must(p.t, err)
	defer file.Close()
	listener, err := net.FileListener(file)
	must(p.t, err)
	return newPeer(p.t, listener, p.registration(), discover)
}

func (r *rig) discoverWithSecret() *handlertest.Run {
	return handlertest.StartRequest(r.t, r.Handler("x"), discovery.Request{Properties: map[string][]byte{"password": []byte("hunter2")}})
}

// awaitRefusal waits until the agent has either held back, or called the stranger.
func awaitRefusal(t *testing.T, run *handlertest.Run, stranger *peer) {
	t.Helper()
	run.Until("the agent to decide", func(result discovery.Result) bool {
		return stranger.calls.Load() > 0 || result.Err != nil && strings.Contains(result.Err.Error(), "registers again")
	})
	if stranger.calls.Load() > 0 {
		t.Fatal("a program that never registered was sent the secret")
	}
}

func TestTheNextOwnerOfAnAddressIsNotCalled(t *testing.T) {
	r, address := newRig(t).start(), newPod(t)
	first := address.run(listing("a"))
	must(t, r.register(first.registration))
	run := r.discoverWithSecret()
	lists(run, "a", "")
	must(t, r.register(first.registration)) // A reminder just before its death vouches for no successor.
	lists(r.discover(), "a", "")

	first.stop()
	next := address.run(listing("b"))
	awaitRefusal(t, run, next)
	awaitRefusal(t, r.discoverWithSecret(), next)
	neverLacked(t, run, "a")

	must(t, r.register(next.registration))
	lists(run, "b", "")
}

func TestAnAddressThatChangedHandsWhileIdleIsNotCalled(t *testing.T) {
	r, address := newRig(t).start(), newPod(t)
	must(t, r.register(address.registration()))
	must(t, address.listener.SetDeadline(time.Now().Add(5*time.Second)))
	conn, err := address.listener.Accept()
	must(t, err)
	must(t, conn.Close())
	stranger := address.run(listing("b"))
	awaitRefusal(t, r.discoverWithSecret(), stranger)
}

func TestARememberedAddressMustRegisterAgainAndLosesNoDevice(t *testing.T) {
	r := newRig(t).start()
	p := newPod(t).run(listing("a"))
	must(t, r.register(p.registration))
	before := r.discover()
	lists(before, "a", "")
	before.Stop()
	r.stop()
	p.calls.Store(0)

	r.timing.abandoned = 0
	run := r.start().discoverWithSecret()
	awaitRefusal(t, run, p)
	if !strings.Contains(r.saved(), p.registration.Endpoint) {
		t.Errorf("it is forgotten: %s", r.saved())
	}
	must(t, r.register(p.registration))
	lists(run, "a", "")
	neverLacked(t, run, "a")
}

func TestARememberedAddressYieldsToANewOne(t *testing.T) {
	r, old := newRig(t).start(), newPod(t).registration()
	must(t, r.register(old))
	r.stop()
	r.timing.replaced = 0
	must(t, r.start().register(newPod(t).run(listing("a")).registration))
	lists(r.discover(), "a", "")
	eventually(t, "the file to forget it", func() bool { return !strings.Contains(r.saved(), old.Endpoint+`"`) })
}

func TestANetworkHandlerIsAskedAgainWithoutRegistering(t *testing.T) {
	r := newRig(t).start()
	p := newPod(t).run(func(_ context.Context, _ discovery.Request, send func([]*protocol.Device) error) error {
		return send([]*protocol.Device{{Id: "a"}})
	})
	must(t, r.register(p.registration))
	run := r.discover()
	eventually(t, "more calls", func() bool { return p.calls.Load() >= 3 })
	lists(run, "a", "")
}

func TestRegisteringAnAddressAgainBreaksNoStream(t *testing.T) {
	r := newRig(t).start()
	p := newPod(t).run(listing("a"))
	must(t, r.register(p.registration))
	run := r.discover()
	lists(run, "a", "")
	for range 5 {
		must(t, r.register(p.registration))
	}
	lists(r.discover(), "a", "")
	eventually(t, "only the stream's connection and the newest", func() bool { return p.connections.Load() == 2 })
	if calls, results := p.calls.Load(), run.Results(); calls != 2 || len(results) != 1 {
		t.Errorf("%d calls for two Configurations, and the results %+v", calls, results)
	}
}
