package onvif

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/testkit/cameratest"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const often = 300 * time.Millisecond

// rig is a node at 192.0.2.1 on a LAN of its own.
type rig struct {
	t       *testing.T
	node    *netnstest.Host
	lan     *netnstest.LAN
	handler *testHandler
}

// onLAN scans only once in an hour, unless body changes that.
func onLAN(t *testing.T, body func(*rig)) {
	t.Parallel()
	netnstest.Run(t, func(node *netnstest.Host) {
		node.NeedMulticast()
		r := &rig{t: t, node: node, lan: node.NewLAN(), handler: newHandler(t)}
		r.lan.Attach(node, "eth0", "192.0.2.1/24", "2001:db8::1/64")
		body(r)
	})
}

// testHandler scans at an interval of the test's choice, unless the details give one.
type testHandler struct {
	discovery.Handler
	interval time.Duration
}

func newHandler(tb testing.TB) *testHandler {
	tb.Helper()
	h := &testHandler{interval: time.Hour}
	h.Handler = fanout.New(func(r *details.Reader, request discovery.Request) *query {
		q := parse(r, request)
		if !strings.Contains(request.Details, "scanIntervalSeconds") {
			q.interval = h.interval
		}
		return q
	}, Options{Log: slog.New(slog.DiscardHandler)}.run)
	return h
}

type site struct {
	*cameratest.Fleet
	host *netnstest.Host
	port *netnstest.Port
	stop func()
}

func (r *rig) serve(addresses string, cameras ...cameratest.Camera) *site {
	s := &site{host: r.node.NewHost()}
	s.port = r.lan.Attach(s.host, "eth0", strings.Fields(addresses)...)
	s.host.Do(func() (err error) { s.Fleet, err = cameratest.Start(cameras...); return err })
	s.stop = sync.OnceFunc(s.Close)
	r.t.Cleanup(s.stop)
	return s
}

func (s *site) move(address string) {
	s.host.IP("-4 address flush dev eth0")
	s.host.IP("address add " + address + " dev eth0")
	s.host.Do(func() error { _, err := s.Readdress(); return err })
}

func (r *rig) start(details string, properties ...string) *handlertest.Run {
	return handlertest.StartRequest(r.t, r.handler, discovery.Request{Details: details, Properties: pairs(properties...)})
}

func pairs(words ...string) map[string][]byte {
	properties := map[string][]byte{}
	for pair := range slices.Chunk(words, 2) {
		properties[pair[0]] = []byte(pair[1])
	}
	return properties
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	for end := time.Now().Add(20 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			r.t.Fatal("timed out waiting for " + what)
		}
	}
}

// awaitScans waits for about count scans, which are two probes on each version of IP.
func (r *rig) awaitScans(s *site, count int) {
	r.t.Helper()
	enough := s.Counts().Probes + 4*count
	r.await("scans", func() bool { return s.Counts().Probes >= enough })
}

func byUUID(result discovery.Result, property string) map[string]string {
	values := map[string]string{}
	for _, device := range result.Devices {
		values[device.Properties[UUIDProperty]] = device.Properties[property]
	}
	return values
}

func mentions(lines []string, words ...string) bool {
	return slices.ContainsFunc(lines, func(line string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
	})
}

func input(t *testing.T, name string) discovery.Request {
	content, err := os.ReadFile("../../../testdata/inputs/configurations/" + name)
	if err != nil {
		t.Fatal(err)
	}
	var configuration struct {
		Spec struct{ DiscoveryHandler api.DiscoveryHandler }
	}
	if err := yaml.Unmarshal(content, &configuration); err != nil {
		t.Fatal(err)
	}
	return discovery.NewRequest(&configuration.Spec.DiscoveryHandler)
}
