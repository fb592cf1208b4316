package external

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/base/durable"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func replaceFile(path string, data []byte) error {
	return (&durable.File{Path: path}).Replace(data, func() {})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(10 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("timed out waiting for " + what)
		}
	}
}

// rig is a node's directories, and the agent that runs in them.
type rig struct {
	*Registry
	t        *testing.T
	options  Options
	timing   timing
	stop     func()
	fault    atomic.Value
	newNames atomic.Value
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	root, err := os.MkdirTemp("", "ext") // A test's own directory is too long for a socket.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	r := &rig{t: t, timing: timing{silence: 200 * time.Millisecond, replaced: time.Hour, abandoned: time.Hour, refusal: time.Hour}}
	r.options = Options{
		Dir: filepath.Join(root, "handlers"), StateDir: filepath.Join(root, "state"), Log: slog.New(slog.DiscardHandler),
		BuiltIn: []string{"udev", "onvif"}, Replace: []string{"onvif"},
		OnChange: func(name string) { r.newNames.Store(name) },
		OnFault:  func(err error) { r.fault.Store(fmt.Sprint(err)) },
	}
	return r
}

func (r *rig) load() {
	var err error
	r.Registry, err = New(r.options)
	must(r.t, err)
	r.Registry.timing = r.timing
}

func (r *rig) start() *rig {
	r.load()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	registry := r.Registry
	running.Go(func() { registry.Run(ctx) })
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
	return r
}

func (r *rig) awaitFault(want string) {
	r.t.Helper()
	eventually(r.t, "the fault "+want, func() bool {
		fault, _ := r.fault.Load().(string)
		return strings.Contains(fault, want)
	})
}

func (r *rig) register(registration *protocol.RegisterDiscoveryHandlerRequest) error {
	r.t.Helper()
	var agent *protocol.Client
	eventually(r.t, "the registration socket", func() bool {
		agent, _ = protocol.Dial(r.t.Context(), "unix", r.socketPath())
		return agent != nil
	})
	defer agent.Close()
	return agent.Register(r.t.Context(), registration)
}

func (r *rig) saved() string {
	data, _ := os.ReadFile(filepath.Join(r.options.StateDir, fileName))
	return string(data)
}

func (r *rig) discover() *handlertest.Run { return handlertest.Start(r.t, r.Handler("x"), "") }

type script func(ctx context.Context, request discovery.Request, send func([]*protocol.Device) error) error

// peer is a handler of the name x.
type peer struct {
	net.Listener
	registration       *protocol.RegisterDiscoveryHandlerRequest
	calls, connections atomic.Int32
	stop               func()
}

func newPeer(t *testing.T, listener net.Listener, registration *protocol.RegisterDiscoveryHandlerRequest, discover script) *peer {
	p := &peer{Listener: listener, registration: registration}
	server := protocol.NewHandlerServer(func(ctx context.Context, request discovery.Request, send func([]*protocol.Device) error) error {
		p.calls.Add(1)
		return discover(ctx, request, send)
	})
	go func() { _ = server.Serve(p) }()
	p.stop = server.Stop
	t.Cleanup(p.stop)
	return p
}

// Accept counts the open connections.
func (p *peer) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	if err != nil {
		return nil, err
	}
	p.connections.Add(1)
	return countedConn{conn, sync.OnceFunc(func() { p.connections.Add(-1) })}, nil
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (r *rig) serve(socket string, discover script) *peer {
	r.t.Helper()
	must(r.t, os.MkdirAll(r.options.Dir, 0o700))
	path := filepath.Join(r.options.Dir, socket)
	listener, err := net.Listen("unix", path)
	must(r.t, err)
	p := newPeer(r.t, listener, &protocol.RegisterDiscoveryHandlerRequest{Name: "x", Endpoint: path}, discover)
	must(r.t, r.register(p.registration))
	return p
}

func silent(ctx context.Context, _ discovery.Request, _ func([]*protocol.Device) error) error {
	<-ctx.Done()
	return ctx.Err()
}

func sending(devices ...*protocol.Device) script {
	return func(ctx context.Context, request discovery.Request, send func([]*protocol.Device) error) error {
		if err := send(devices); err != nil {
			return err
		}
		return silent(ctx, request, send)
	}
}

func listing(ids ...string) script {
	var devices []*protocol.Device
	for _, id := range ids {
		devices = append(devices, &protocol.Device{Id: id})
	}
	return sending(devices...)
}

func ids(result discovery.Result) string {
	var all []string
	for _, d := range result.Devices {
		all = append(all, d.ID)
	}
	return strings.Join(all, " ")
}

// lists waits for these devices, with a warning that has the given text, or with none.
func lists(run *handlertest.Run, want, warning string) discovery.Result {
	return run.Until("devices "+want+" and warning "+warning, func(result discovery.Result) bool {
		warnings := strings.Join(result.Warnings, "\n")
		return result.Err == nil && ids(result) == want && strings.Contains(warnings, warning) && (warning == "") == (warnings == "")
	})
}

func fails(run *handlertest.Run, want string) discovery.Result {
	return run.Until("the error "+want, func(result discovery.Result) bool {
		return result.Err != nil && strings.Contains(result.Err.Error(), want)
	})
}

func neverLacked(t *testing.T, run *handlertest.Run, id string) {
	t.Helper()
	for _, result := range run.Results() {
		if result.Err == nil && !result.Partial && !slices.Contains(strings.Fields(ids(result)), id) {
			t.Errorf("a list lacked %s: %+v", id, result)
		}
	}
}
