// Package handlers lists the built-in discovery handlers, for every program that needs them.
package handlers

import (
	"log/slog"

	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/debugecho"
	"github.com/petiole/petiole/pkg/discovery/path"
	"github.com/petiole/petiole/pkg/discovery/udev"
)

// debugEchoSwitch is where Akri's debugEcho looks for the word OFFLINE.
const debugEchoSwitch = "/tmp/debug-echo-availability.txt"

// Local names the handlers that answer at once, and need neither the network nor credentials.
func Local() []string { return []string{"debugEcho", "path", "udev"} }

// Options configure the handlers.
type Options struct {
	HostRoot        string
	DebugEchoShared bool
	Log             *slog.Logger
}

// BuiltIn returns the handlers by name. They do no I/O until they are asked to discover.
func BuiltIn(options Options) (discovery.Handlers, error) {
	udevHandler, err := udev.New(udev.Options{HostRoot: options.HostRoot, Log: options.Log})
	if err != nil {
		return nil, err
	}
	pathHandler, err := path.New(path.Options{HostRoot: options.HostRoot, Log: options.Log})
	if err != nil {
		return nil, err
	}
	return discovery.Handlers{
		"path":      pathHandler,
		"debugEcho": debugecho.New(debugecho.Options{Shared: options.DebugEchoShared, AvailabilityFile: debugEchoSwitch}),
		"udev":      udevHandler,
	}, nil
}
