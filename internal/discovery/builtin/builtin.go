// Package builtin lists the built-in discovery handlers, for every program that needs them.
package builtin

import (
	"cmp"
	"log/slog"

	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/debugecho"
	"github.com/petiole/petiole/pkg/discovery/mdns"
	"github.com/petiole/petiole/pkg/discovery/onvif"
	"github.com/petiole/petiole/pkg/discovery/opcua"
	"github.com/petiole/petiole/pkg/discovery/path"
	"github.com/petiole/petiole/pkg/discovery/udev"
)

// debugEchoSwitch is where Akri's debugEcho looks for the word OFFLINE.
const debugEchoSwitch = "/tmp/debug-echo-availability.txt"

// Local names the handlers that answer at once, and need neither the network nor credentials.
func Local() []string { return []string{debugecho.Name, path.Name, udev.Name} }

// Options configure the handlers.
type Options struct {
	HostRoot        string
	DebugEchoShared bool
	Log             *slog.Logger
}

// BuiltIn returns the handlers by name. They do no I/O until they are asked to discover.
func BuiltIn(options Options) (discovery.Handlers, error) {
	udevHandler, udevErr := udev.New(udev.Options{HostRoot: options.HostRoot, Log: options.Log})
	pathHandler, pathErr := path.New(path.Options{HostRoot: options.HostRoot, Log: options.Log})
	onvifHandler, onvifErr := onvif.New(onvif.Options{Log: options.Log})
	opcuaHandler, opcuaErr := opcua.New(opcua.Options{Log: options.Log})
	mdnsHandler, mdnsErr := mdns.New(mdns.Options{Log: options.Log})
	if err := cmp.Or(udevErr, pathErr, onvifErr, opcuaErr, mdnsErr); err != nil {
		return nil, err
	}
	return discovery.Handlers{
		debugecho.Name: debugecho.New(debugecho.Options{Shared: options.DebugEchoShared, AvailabilityFile: debugEchoSwitch}),
		udev.Name:      udevHandler,
		path.Name:      pathHandler,
		onvif.Name:     onvifHandler,
		opcua.Name:     opcuaHandler,
		mdns.Name:      mdnsHandler,
	}, nil
}
