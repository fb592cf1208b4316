//go:build e2e

package network

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/external"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/debugecho"
	"github.com/petiole/petiole/pkg/handler"
)

// externalNode is an agent's directories.
type externalNode struct {
	t                  *testing.T
	dir, state, socket string
}

func newExternalNode(t *testing.T) externalNode {
	dir, err := os.MkdirTemp("", "ext") // A test's own directory is too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return externalNode{t: t, dir: dir, state: t.TempDir(), socket: filepath.Join(dir, "agent-registration.sock")}
}

func (n externalNode) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	n.t.Cleanup(stop)
	return stop
}

func (n externalNode) agent() (*external.Registry, func()) {
	registry, err := external.New(external.Options{Dir: n.dir, StateDir: n.state, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		n.t.Fatal(err)
	}
	return registry, n.background(registry.Run)
}

func (n externalNode) script(host *netnstest.Host, role string, args ...string) *netnstest.Program {
	return host.Start(nodeScript(n.t, "grpc", "external.js", append([]string{role, n.socket}, args...)...))
}

func (n externalNode) await(what string, holds func() bool) {
	n.t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			n.t.Fatal("timed out waiting for " + what)
		}
	}
}

func TestExternalHandlerInJavaScript(t *testing.T) {
	for _, transport := range []string{"socket", "network"} {
		t.Run(transport, func(t *testing.T) {
			netnstest.Run(t, func(self *netnstest.Host) {
				n, pod, lan := newExternalNode(t), self.NewHost(), self.NewLAN()
				lan.Attach(self, "eth0", "192.0.2.1/24")
				lan.Attach(pod, "eth0", "192.0.2.7/24")
				endpoint := map[string]string{"socket": filepath.Join(n.dir, "sensors.sock"), "network": "http://192.0.2.7:10000"}[transport]
				registry, stop := n.agent()
				n.script(pod, "handler", endpoint, "boiler").Await("registered")
				if transport == "socket" { // The handler does not register again, and an address would have to.
					stop()
					registry, _ = n.agent()
				}

				data, err := os.ReadFile("../../testdata/inputs/configurations/13-custom-handler-http.yaml")
				var input api.Configuration
				if err := errors.Join(err, yaml.Unmarshal(data, &input)); err != nil {
					t.Fatal(err)
				}
				details, h := input.Spec.DiscoveryHandler.DiscoveryDetails, registry.Handler("sensors")
				request := discovery.Request{Details: details, Properties: map[string][]byte{"empty": {}, "null": nil, "raw": {0xff}}}
				want := discovery.Device{
					ID: "boiler", Identity: api.Identity{Port: "boiler"}, Shared: transport == "network",
					Properties: map[string]string{"DETAILS": details, "PROPERTIES": `{"empty":{"vec":""},"null":{},"raw":{"vec":"/w=="}}`},
					Nodes:      []discovery.Node{{Role: "/dev/in", Path: "/dev/out", ContainerPath: "/dev/in", Permissions: "rw", Common: true}},
					Mounts:     []discovery.Mount{{HostPath: "/out", ContainerPath: "/in", ReadOnly: true}},
				}
				if got := handlertest.StartRequest(t, h, request).Count(1).Devices[0]; !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v\nwant %+v", got, want)
				}
				if err := handlertest.Start(t, h, "invalid").First().Err; !strings.Contains(fmt.Sprint(err), "discoveryDetails: no such key") {
					t.Errorf("bad details give %v", err)
				}
				if err := handlertest.Start(t, h, "none").First().Err; !errors.Is(err, external.ErrSilent) {
					t.Errorf("silence gives %v", err)
				}
			})
		})
	}
}

func TestExternalHandlerOnTheNetworkReturnsAfterAnAgentRestart(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		n, pod, lan := newExternalNode(t), self.NewHost(), self.NewLAN()
		lan.Attach(self, "eth0", "192.0.2.1/24")
		lan.Attach(pod, "eth0", "192.0.2.7/24")
		registry, stop := n.agent()
		n.script(pod, "handler", "http://192.0.2.7:10000", "boiler").Await("registered")
		before := handlertest.Start(t, registry.Handler("sensors"), "any")
		before.Count(1)
		stop()
		before.Stop()

		registry, _ = n.agent()
		after := handlertest.Start(t, registry.Handler("sensors"), "any")
		after.Count(1)
		for _, result := range after.Results() {
			if result.Err == nil && len(result.Devices) != 1 {
				t.Errorf("the device was withdrawn: %+v", result)
			}
		}
	})
}

// The old pod vanishes without closing its connection. This takes the product's real waiting times.
func TestExternalHandlerMovesToANewAddress(t *testing.T) {
	t.Parallel()
	netnstest.Run(t, func(self *netnstest.Host) {
		n, old, next, lan := newExternalNode(t), self.NewHost(), self.NewHost(), self.NewLAN()
		lan.Attach(self, "eth0", "192.0.2.1/24")
		cable := lan.Attach(old, "eth0", "192.0.2.7/24")
		lan.Attach(next, "eth0", "192.0.2.8/24")
		registry, _ := n.agent()
		n.script(old, "handler", "http://192.0.2.7:10000", "old").Await("registered")
		run := handlertest.Start(t, registry.Handler("sensors"), "any")
		run.Count(1)
		cable.Cut()
		n.script(next, "handler", "http://192.0.2.8:10000", "new").Await("registered")
		run.Count(2)
		latest := func() discovery.Result { results := run.Results(); return results[len(results)-1] }
		n.await("a warning", func() bool { return len(latest().Warnings) == 1 && len(latest().Devices) == 2 })
		n.await("the old endpoint to go", func() bool { return len(latest().Warnings) == 0 })
		if devices := latest().Devices; len(devices) != 1 || devices[0].ID != "new" {
			t.Errorf("got %+v", latest())
		}
	})
}

func TestExternalGoPackageServesAnAgentInJavaScript(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		n, node, lan := newExternalNode(t), self.NewHost(), self.NewLAN()
		lan.Attach(self, "eth0", "192.0.2.7/24")
		lan.Attach(node, "eth0", "192.0.2.1/24")
		n.background(func(ctx context.Context) {
			options := handler.Options{Name: "echo", Dir: n.dir, Address: "192.0.2.7:10000", Log: slog.New(slog.DiscardHandler)}
			if err := handler.Serve(ctx, options, debugecho.New(debugecho.Options{})); err != nil {
				t.Error(err)
			}
		})
		for details, want := range map[string]string{
			"descriptions: [a]": `{"devices":[{"id":"a","properties":{"DEBUG_ECHO_DESCRIPTION":"a"}}]}`,
			"colour: red":       "code 3",
		} {
			n.script(node, "agent", details).Await(`{"name":"echo","endpoint":"http://192.0.2.7:10000","kind":1}`).Await(want).Stop()
			if err := os.Remove(n.socket); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestExternalExample(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		n, program := newExternalNode(t), filepath.Join(t.TempDir(), "example")
		self.Output(exec.Command("go", "build", "-buildvcs=false", "-o", program, "../../examples/handler"))
		listener, err := net.Listen("tcp", "127.0.0.1:502")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		example := exec.Command(program)
		example.Env = []string{"DISCOVERY_HANDLERS_DIRECTORY=" + n.dir}

		agent := n.script(self, "agent", "127.0.0.1:502")
		self.Start(example)
		agent.Await(`{"name":"tcp","endpoint":"` + n.dir + `/tcp.sock","shared":true}`).Await(`"TCP_ADDRESS":"127.0.0.1:502"`).Stop()

		registry, _ := n.agent()
		n.await("it to register again", func() bool { return registry.Handler("tcp") != nil })
		if device := handlertest.Start(t, registry.Handler("tcp"), "127.0.0.1:502\n127.0.0.1:503").Count(1).Devices[0]; device.ID != "127.0.0.1:502" {
			t.Errorf("got %+v", device)
		}
	})
}
