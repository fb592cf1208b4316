// Package handler runs a [discovery.Handler] as a program of its own, beside a Petiole or Akri agent.
//
// The protocol carries each device's ID, Properties, Mounts, and its Nodes' Path, ContainerPath and
// Permissions. A Result's Err ends the call, and the agent calls again. Warnings go to the log.
package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/pkg/discovery"
)

const defaultDir = "/var/lib/akri"

// Options configure Serve. Only Name is required.
type Options struct {
	// Name is what Configurations give as spec.discoveryHandler.name.
	Name string
	// Shared says that several nodes can see the same device, under the same ID.
	Shared bool
	// Dir holds the agent's registration socket. If empty, it is $DISCOVERY_HANDLERS_DIRECTORY, or else /var/lib/akri.
	Dir string
	// Address, such as the pod's IP address and a port, is served over plain TCP in place of a socket in Dir.
	Address string
	// Log is slog's default if nil.
	Log *slog.Logger
}

// Serve offers h to the node's agent until ctx ends, and then returns nil. It waits for an agent that is
// not there yet, and registers again whenever the agent restarts.
func Serve(ctx context.Context, options Options, h discovery.Handler) error {
	if options.Name == "" || strings.Contains(options.Name, "/") || h == nil {
		return errors.New("a handler needs a name without a slash, and something to serve")
	}
	log := cmp.Or(options.Log, slog.Default())
	dir, err := filepath.Abs(cmp.Or(options.Dir, os.Getenv("DISCOVERY_HANDLERS_DIRECTORY"), defaultDir))
	if err != nil {
		return err
	}
	server := protocol.NewHandlerServer(service{h, log}.discover)
	defer server.Stop()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	register := func(endpoint string, kind protocol.EndpointType) {
		request := &protocol.RegisterDiscoveryHandlerRequest{
			Name: options.Name, Endpoint: endpoint, EndpointType: kind, Shared: options.Shared,
		}
		running.Go(func() { stayRegistered(ctx, filepath.Join(dir, protocol.RegistrationSocket), request, log) })
	}
	if options.Address != "" {
		return serveNetwork(ctx, server, options.Address, register)
	}
	return serveSocket(ctx, server, filepath.Join(dir, options.Name+".sock"), log, register)
}

// registerFunc is called once, as soon as the endpoint takes connections.
type registerFunc func(endpoint string, kind protocol.EndpointType)

func serveSocket(ctx context.Context, server *grpc.Server, path string, log *slog.Logger, register registerFunc) error {
	if len(path) > protocol.MaxSocketPath {
		return fmt.Errorf("%s is too long for a socket: the limit is %d bytes", path, protocol.MaxSocketPath)
	}
	outcomes := outcomeLog{log: log, good: "Serving " + path, bad: "Cannot listen"}
	listening := sync.OnceFunc(func() { register(path, protocol.EndpointType_UDS) })
	socket := protocol.Socket{
		Path:    path,
		Server:  server,
		Prepare: func() error { return os.MkdirAll(filepath.Dir(path), 0o700) },
		OnCheck: func(err error) {
			outcomes.note(err)
			if err == nil {
				listening()
			}
		},
	}
	socket.Serve(ctx)
	return nil
}

func serveNetwork(ctx context.Context, server *grpc.Server, address string, register registerFunc) error {
	if host, _, err := net.SplitHostPort(address); err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("the address %q must be a host and port that the agent can dial", address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, server.Stop)()
	register("http://"+listener.Addr().String(), protocol.EndpointType_NETWORK)
	err = server.Serve(listener)
	if errors.Is(err, grpc.ErrServerStopped) {
		return nil
	}
	return err
}

// registerInterval repeats the registration with a running agent, in case that has forgotten the endpoint.
const registerInterval = 20 * time.Second

func stayRegistered(ctx context.Context, socket string, registration *protocol.RegisterDiscoveryHandlerRequest, log *slog.Logger) {
	outcomes := outcomeLog{log: log, good: "Registered with the agent", bad: "Not registered with the agent; trying again"}
	retry := async.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		err := async.Guard(func() error {
			agent, err := protocol.Dial(ctx, "unix", socket)
			if err != nil {
				return err
			}
			defer agent.Close()
			if err := agent.Register(ctx, registration); err != nil {
				return err
			}
			outcomes.note(nil)
			retry.Reset()
			waiting, cancel := context.WithTimeout(ctx, registerInterval)
			defer cancel()
			agent.WaitForHangUp(waiting)
			return nil
		})
		if err != nil && ctx.Err() == nil {
			outcomes.note(err)
		}
		if !async.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
}

// outcomeLog logs an outcome only when it differs from the last.
type outcomeLog struct {
	log             *slog.Logger
	good, bad, last string
}

func (c *outcomeLog) note(err error) {
	if now := fmt.Sprint(err); now != c.last {
		c.last = now
		if err == nil {
			c.log.Info(c.good)
		} else {
			c.log.Warn(c.bad, "error", err)
		}
	}
}
