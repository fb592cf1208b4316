package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
)

const reasonLost = "DeviceLost"

// LostDevice is one that a Configuration had, and that no node sees now. Its JSON form is a public promise.
type LostDevice struct {
	Namespace     string `json:"namespace"`
	Configuration string `json:"configuration"`
	api.DeviceRecord

	// resource is the pooled one, or empty with DRA.
	resource string
}

// Key names the Instance that it had.
func (l LostDevice) Key() api.Key { return api.Key{Namespace: l.Namespace, Name: l.Name} }

// AsDevice gives what a table of devices can show of it.
func (l LostDevice) AsDevice() Device {
	d := Device{
		Key: l.Key(), Configuration: l.Configuration, Nodes: l.Nodes, Health: Lost, Identity: api.Identity{Serial: l.Identity},
		DisplayName: l.DisplayName, Address: l.Address, LastSeen: l.LastSeen.Time,
	}
	if l.resource == "" {
		d.ClaimTemplate = l.Configuration
	} else {
		d.Resources = []string{l.resource}
	}
	return d
}

// LostDevices returns those of every Configuration.
func (c *Cluster) LostDevices() (lost []LostDevice) {
	for i := range c.Configurations {
		lost = append(lost, c.lostOf(&c.Configurations[i])...)
	}
	return lost
}

// lostOf leaves out a device that is back, since the controller may be late or down.
func (c *Cluster) lostOf(config *api.Configuration) (lost []LostDevice) {
	for _, record := range contract.LostDevices(config) {
		device := LostDevice{Namespace: config.Namespace, Configuration: config.Name, DeviceRecord: record}
		if !config.Spec.UsesDRA() {
			device.resource = resourceOf(config)
		}
		if find(c.Instances, func(i *api.Instance) bool { return i.Key() == device.Key() && !isAway(i) }) == nil {
			lost = append(lost, device)
		}
	}
	return lost
}

// Ago is how kubectl shows an age. Clocks differ, so a time to come is now.
func Ago(then, now time.Time) string { return duration.HumanDuration(max(0, now.Sub(then))) + " ago" }

// losses is the diagnosis of a list that is not empty, and of one namespace or more.
func (c *Cluster) losses(lost []LostDevice) Diagnosis {
	const shown = 3
	var each []string
	for _, l := range lost {
		what := l.Name
		if known := slices.DeleteFunc([]string{l.DisplayName, l.Address}, func(s string) bool { return s == "" }); len(known) > 0 {
			what += " (" + strings.Join(known, ", ") + ")"
		}
		each = append(each, fmt.Sprintf("%s, last seen on %s %s", what, Some(l.Nodes), Ago(l.LastSeen.Time, c.Now)))
	}
	return verdict(Pending, reasonLost, "It has lost %s: %s.", text.Count(len(lost), "device"), strings.Join(text.First(each, shown), "; ")).
		then("Check the power and the cable. If a device is gone for good: kubectl petiole dismiss %s -n %s.", lost[0].Name, lost[0].Namespace)
}

// orLosses names the devices that a Configuration has lost, if any, as the cause of its having too few.
func (c *Cluster) orLosses(config *api.Configuration, d Diagnosis) Diagnosis {
	lost := c.lostOf(config)
	if len(lost) == 0 {
		return d
	}
	cause := c.losses(lost)
	cause.Message += " " + d.Message
	return cause
}

// WithLosses adds lost devices to a Configuration's diagnosis. Configuration leaves them out while there are
// enough others, since they are no reason for a script to wait.
func (c *Cluster) WithLosses(d Diagnosis) Diagnosis {
	config := c.configuration(d.Key)
	if config == nil {
		return d
	}
	lost := c.lostOf(config)
	d.Devices = AndLost(d.Devices, lost)
	if len(lost) == 0 || d.Reason == reasonLost {
		return d
	}
	cause := c.losses(lost)
	if d.State != OK {
		d.Message += " " + cause.Message
		return d
	}
	cause.Message += " " + strings.TrimPrefix(d.Message, nothingWrong)
	cause.Devices = d.Devices
	return c.about(d.Kind, d.Key, cause)
}

// AndLost merges both lists, in order. A lost device that a pod still holds is in both.
func AndLost(devices []Device, lost []LostDevice) []Device {
	devices = slices.Clone(devices)
	for _, l := range lost {
		if held := find(devices, func(d *Device) bool { return d.Key == l.Key() }); held != nil {
			held.LastSeen = l.LastSeen.Time
		} else {
			devices = append(devices, l.AsDevice())
		}
	}
	slices.SortFunc(devices, func(a, b Device) int { return a.Compare(b.Key) })
	return devices
}
