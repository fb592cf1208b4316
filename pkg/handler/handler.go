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

	"google.golang.org/grpc"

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
	registration := &protocol.RegisterDiscoveryHandlerRequest{Name: options.Name, Shared: options.Shared}
	server := protocol.NewHandlerServer(service{h, log}.discover)
	defer server.Stop()
	var serve func(ctx context.Context, listening func()) error
	if options.Address == "" {
		registration.Endpoint = filepath.Join(dir, options.Name+".sock")
		serve, err = onSocket(server, registration.Endpoint, log)
	} else {
		registration.EndpointType = protocol.EndpointType_NETWORK
		serve, registration.Endpoint, err = onNetwork(ctx, server, options.Address)
	}
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	serving, stop := context.WithCancel(ctx)
	defer stop()
	return serve(serving, sync.OnceFunc(func() {
		running.Go(func() {
			stayRegistered(serving, filepath.Join(dir, protocol.RegistrationSocket), registration, log)
		})
	}))
}

func onSocket(server *grpc.Server, path string, log *slog.Logger) (func(context.Context, func()) error, error) {
	if len(path) > protocol.MaxSocketPath {
		return nil, fmt.Errorf("%s is too long for a socket: the limit is %d bytes", path, protocol.MaxSocketPath)
	}
	return func(ctx context.Context, listening func()) error {
		said := changes{log: log, good: "Serving " + path, bad: "Cannot listen"}
		socket := protocol.Socket{
			Path:    path,
			Server:  server,
			Prepare: func() error { return os.MkdirAll(filepath.Dir(path), 0o700) },
			Looked: func(err error) {
				said.note(err)
				if err == nil {
					listening()
				}
			},
		}
		socket.Serve(ctx)
		return nil
	}, nil
}

func onNetwork(ctx context.Context, server *grpc.Server, address string) (func(context.Context, func()) error, string, error) {
	if host, _, err := net.SplitHostPort(address); err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return nil, "", fmt.Errorf("the address %q must be a host and port that the agent can dial", address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, "", err
	}
	return func(ctx context.Context, listening func()) error {
		defer context.AfterFunc(ctx, server.Stop)()
		listening()
		if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
			return err
		}
		return nil
	}, "http://" + listener.Addr().String(), nil
}
