//go:build e2e

package node

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// stickPath is where each pod has its stick's tty.
const stickPath = "/dev/stick"

type backEnd struct {
	name string
	dra  bool
}

var backEnds = []backEnd{{name: "DevicePlugin"}, {name: "DRA", dra: true}}

// runHolder offers the whole of one stick, and runs a bare pod that has it.
func (b backEnd) runHolder(g *guest, k *stick, change func(*corev1.PodSpec)) *corev1.Pod {
	g.t.Helper()
	name := strings.ToLower(k.device.Serial)
	handler := api.DiscoveryHandler{Name: "udev", DiscoveryDetails: fmt.Sprintf("usb: [{vendor: 0403, serial: %s}]", k.device.Serial)}
	atPath := func(spec *api.ConfigurationSpec) { spec.ContainerPath = stickPath }
	if b.dra {
		g.Configure(name, 1, handler, atPath, lab.WithDRA)
		return g.RunPod(name, nil, lab.Claiming(name), change)
	}
	g.Configure(name, 1, handler, atPath)
	return g.RunPod(name, lab.Requests{"akri.sh/" + name: 1}, change)
}
