// Package protocol is the protocol between an agent and an external discovery handler: Akri's
// gRPC package v0. docs/external-handlers.md lists the field numbers.
package protocol

import (
	"fmt"
	"maps"
	"slices"
)

const (
	// MaxMessageBytes is gRPC's usual limit, which handlers are built to.
	MaxMessageBytes = 4 << 20
	// MaxDevices and MaxEntries bound what a list can grow to in memory: an empty entry costs two bytes to send.
	MaxDevices = 10_000
	MaxEntries = 100_000
)

// Empty answers a Registration.
type Empty struct{}

func (*Empty) marshal() []byte        { return nil }
func (*Empty) unmarshal([]byte) error { return nil }

// EndpointType tells how a handler is reached.
type EndpointType uint64

// The endpoint types.
const (
	UDS EndpointType = iota
	Network
)

// Registration is RegisterDiscoveryHandlerRequest.
type Registration struct {
	Name, Endpoint string
	Type           EndpointType
	Shared         bool
}

func (r *Registration) marshal() []byte {
	return encoder(nil).text(1, r.Name).text(2, r.Endpoint).number(3, uint64(r.Type)).flag(4, r.Shared)
}

func (r *Registration) unmarshal(data []byte) error {
	return decode(data, func(f field) error {
		f.text(1, &r.Name)
		f.text(2, &r.Endpoint)
		f.number(3, (*uint64)(&r.Type))
		f.flag(4, &r.Shared)
		return nil
	})
}

// Request is DiscoverRequest.
type Request struct {
	Details string
	// Properties tells nil, which has no value, from an empty value.
	Properties map[string][]byte
}

func (r *Request) marshal() []byte {
	out := encoder(nil).text(1, r.Details)
	for _, name := range slices.Sorted(maps.Keys(r.Properties)) {
		var byteData encoder
		if value := r.Properties[name]; value != nil {
			byteData = byteData.bytes(1, value)
		}
		out = out.bytes(2, encoder(nil).text(1, name).bytes(2, byteData))
	}
	return out
}

func (r *Request) unmarshal(data []byte) error {
	r.Properties = map[string][]byte{}
	return decode(data, func(f field) error {
		f.text(1, &r.Details)
		if !f.holds(2) {
			return nil
		}
		name, byteData, err := decodeEntry(f.content)
		if err != nil {
			return err
		}
		r.Properties[name] = nil
		return decode(byteData, func(f field) error {
			if f.holds(1) {
				r.Properties[name] = append([]byte{}, f.content...)
			}
			return nil
		})
	})
}

// Response is DiscoverResponse: the whole list.
type Response struct {
	Devices []Device
}

// Device is one entry of the list.
type Device struct {
	ID         string
	Properties map[string]string
	Mounts     []Mount
	Specs      []DeviceSpec
}

// Mount is a file or folder of the host.
type Mount struct {
	ContainerPath, HostPath string
	ReadOnly                bool
}

// DeviceSpec is a device node of the host.
type DeviceSpec struct {
	ContainerPath, HostPath, Permissions string
}

func (r *Response) marshal() []byte {
	var out encoder
	for _, d := range r.Devices {
		device := encoder(nil).text(1, d.ID)
		for _, name := range slices.Sorted(maps.Keys(d.Properties)) {
			device = device.bytes(2, encoder(nil).text(1, name).text(2, d.Properties[name]))
		}
		for _, m := range d.Mounts {
			device = device.bytes(3, encoder(nil).text(1, m.ContainerPath).text(2, m.HostPath).flag(3, m.ReadOnly))
		}
		for _, s := range d.Specs {
			device = device.bytes(4, encoder(nil).text(1, s.ContainerPath).text(2, s.HostPath).text(3, s.Permissions))
		}
		out = out.bytes(1, device)
	}
	return out
}

func (r *Response) unmarshal(data []byte) error {
	entries := 0
	return decode(data, func(f field) error {
		if !f.holds(1) {
			return nil
		}
		if len(r.Devices) == MaxDevices {
			return fmt.Errorf("the list has more than %d devices", MaxDevices)
		}
		r.Devices = append(r.Devices, Device{})
		return decode(f.content, func(f field) error {
			entries++
			if entries > MaxEntries {
				return fmt.Errorf("the list has more than %d IDs, properties, mounts and device specs", MaxEntries)
			}
			return r.Devices[len(r.Devices)-1].take(f)
		})
	})
}

func (d *Device) take(f field) (err error) {
	f.text(1, &d.ID)
	switch {
	case f.holds(2):
		if d.Properties == nil {
			d.Properties = map[string]string{}
		}
		name, value, err := decodeEntry(f.content)
		d.Properties[name] = string(value)
		return err
	case f.holds(3):
		var m Mount
		err = decode(f.content, func(f field) error {
			f.text(1, &m.ContainerPath)
			f.text(2, &m.HostPath)
			f.flag(3, &m.ReadOnly)
			return nil
		})
		d.Mounts = append(d.Mounts, m)
	case f.holds(4):
		var s DeviceSpec
		err = decode(f.content, func(f field) error {
			f.text(1, &s.ContainerPath)
			f.text(2, &s.HostPath)
			f.text(3, &s.Permissions)
			return nil
		})
		d.Specs = append(d.Specs, s)
	}
	return err
}
