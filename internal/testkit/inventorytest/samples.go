package inventorytest

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// foo0 on node-a has the digest fbcb99 in Akri's contract.
const (
	Pooled   = "akri.sh/echo"
	Own      = "akri.sh/echo-fbcb99"
	ID0, ID1 = "echo-fbcb99-0", "echo-fbcb99-1"
)

// NewEcho serves foo0 through the Configuration default/echo.
func NewEcho(t Reporter, capacity int) (*Bench, api.Key) {
	t.Helper()
	b, entry := NewBench(t), NewEntry("default", "echo", capacity)
	b.Serve(entry, Foo0())
	return b, entry.Key
}

// Foo0 is the device of NewEcho.
func Foo0() discovery.Device {
	return discovery.Device{ID: "foo0", Properties: map[string]string{"DEBUG_ECHO_DESCRIPTION": "foo0"}}
}

// NewEntry is a valid Configuration.
func NewEntry(namespace, name string, capacity int) configmap.Entry {
	return configmap.Entry{
		Key: api.Key{Namespace: namespace, Name: name}, UID: types.UID(namespace + "-" + name), Generation: 1,
		Spec: api.ConfigurationSpec{Capacity: &capacity, DiscoveryHandler: api.DiscoveryHandler{Name: "udev"}},
	}
}

// Stick is a USB serial adapter, as the udev handler gives it.
func Stick(serial, port, tty string) discovery.Device {
	return discovery.Device{
		ID:         "/devices/usb1/" + port + "/" + tty,
		Identity:   api.Identity{Serial: serial, Port: port},
		Properties: map[string]string{"UDEV_DEVNODE": "/dev/" + tty},
		Nodes:      []discovery.Node{{Role: "tty", Path: "/dev/" + tty, Permissions: "rw"}},
	}
}

// InstanceOf is the name that a device gets at first sight.
func InstanceOf(configuration string, device discovery.Device) string {
	return configuration + "-" + api.Digest(device.ID, Node, api.DigestBytes)
}
