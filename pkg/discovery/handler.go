// Package discovery defines how devices are found, and supervises the handlers that find them.
package discovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// Handler finds one kind of device. One value serves all Configurations, at the same time.
type Handler interface {
	// Validate checks discoveryDetails without I/O. Warnings do not stop discovery.
	Validate(details string) (warnings []string, err error)

	// Discover calls report with the whole list: once as soon as it is known, even if it is empty,
	// and again when it may have changed. It returns when ctx ends, or with an error, after which it
	// is called again. It never calls report from two goroutines at once, nor after it has returned.
	Discover(ctx context.Context, request Request, report func(Result)) error
}

// Request is what a Configuration asks of its handler.
type Request struct {
	Details string
	// Properties are the resolved discoveryProperties. They may be secret.
	Properties map[string][]byte
	// Describe asks for each device's Attributes.
	Describe bool
}

// NewRequest returns the request for a Configuration, with the properties that are given in place.
func NewRequest(settings *api.DiscoveryHandler) Request {
	request := Request{Details: settings.DiscoveryDetails, Properties: map[string][]byte{}}
	for _, property := range settings.DiscoveryProperties {
		if property.ValueFrom == nil {
			request.Properties[property.Name] = property.Bytes()
		}
	}
	return request
}

// Result is the outcome of one scan. Its receiver may keep it, so the handler must not change it later.
type Result struct {
	Devices []Device
	// Err marks a failed scan. Devices is then ignored, so that a failure removes nothing.
	Err error
	// Partial marks a list that some source has not contributed to yet. Its devices are offered, and
	// none is removed for being missing from it.
	Partial bool
	// Gone names the devices that a Partial list removes all the same: those known to have left, or not
	// to match. A receiver may skip a list, so each one repeats them.
	Gone []api.Identity
	// Pending marks a Partial list that has not waited for the slowest answers of a scan. Another
	// follows within the handler's timeouts, so whoever wants only one list should wait for that.
	Pending bool
	// Misses explain an empty list, one line each, with the nearest match first.
	Misses []string
	// Warnings are about this host, and do not stop discovery.
	Warnings []string
}

// Device is one unit that pods can be given.
type Device struct {
	// ID is Akri's device ID. It names the device at first sight, and is unique within a Result.
	ID string `json:"id"`
	// Identity recognises the device later. An empty Port stands for ID.
	Identity api.Identity `json:"identity,omitzero"`
	// Shared devices can be seen from several nodes.
	Shared     bool              `json:"shared,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	// Attributes are what a ResourceClaim can select it by, such as its vendor. They are set only if the Request
	// has Describe. Everyone may read them, so they hold no secret. A name is a C identifier of up to 32 characters.
	Attributes map[string]string `json:"attributes,omitempty"`
	// Nodes has the main device file first: the one that spec.containerPath renames.
	Nodes  []Node  `json:"nodes,omitempty"`
	Mounts []Mount `json:"mounts,omitempty"`
	// Attachment is a host path that exists only until the device is unplugged, and has another name when it
	// is back: a USB unit's file in /dev/bus/usb. While it exists, the Nodes still belong to this unit.
	Attachment string `json:"attachment,omitempty"`
	// Predecessors are devices that this one replaces, the likeliest first: itself under another identity, or parts
	// of its unit. It takes over the name of one that is on record. Others last for as long as pods hold them.
	Predecessors []Device `json:"-"`
}

// Node is a device file. All of its paths are as the host sees them, without the host root.
type Node struct {
	// Role tells the device's device files apart, and stays the same when the kernel renumbers them.
	Role string `json:"role,omitempty"`
	// Path is its present name, such as /dev/ttyUSB0.
	Path string `json:"path"`
	// StablePath is a link that can lead to no other device, such as a unique one in /dev/serial/by-id.
	StablePath string `json:"stablePath,omitempty"`
	// ContainerPath is Path if empty.
	ContainerPath string `json:"containerPath,omitempty"`
	// Permissions is a choice of the letters in "rwm".
	Permissions string `json:"permissions"`
	// Mode is the host's, in octal, such as 0660. It is empty if it is not known.
	Mode string `json:"mode,omitempty"`
	// Common marks what is not this device's alone, such as /dev/vfio/vfio or a USB bus directory.
	Common bool `json:"common,omitempty"`
}

// Mount is a file or directory of the host that comes with a device.
type Mount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	ReadOnly      bool   `json:"readOnly,omitempty"`
}

// ErrNoHandler marks a Configuration whose handler is not known here.
var ErrNoHandler = errors.New("no such discovery handler")

// Handlers are handlers by name.
type Handlers map[string]Handler

// Validate is the one check of a Configuration that every program makes.
func (h Handlers) Validate(spec *api.ConfigurationSpec) (warnings []string, faults []*api.FieldError) {
	faults = spec.Validate()
	name, details := spec.DiscoveryHandler.Name, spec.DiscoveryHandler.DiscoveryDetails
	if name == "" || len(details) > api.MaxDetailsBytes {
		return nil, faults
	}
	handler := h[name]
	if handler == nil {
		return nil, append(faults, &api.FieldError{Field: "spec.discoveryHandler.name", Err: h.missing(name)})
	}
	warnings, err := handler.Validate(details)
	if err != nil {
		faults = append(faults, &api.FieldError{Field: "spec.discoveryHandler.discoveryDetails", Err: err})
	}
	return warnings, faults
}

func (h Handlers) missing(name string) error {
	return fmt.Errorf("%w: %q is not one of %s", ErrNoHandler, name, strings.Join(slices.Sorted(maps.Keys(h)), ", "))
}
