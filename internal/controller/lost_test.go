package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

// noticed is long enough for a device to be confirmed or lost, and for the status to say so.
const noticed = lostAfter + 2*statusInterval

// plug adds a device with a serial, or a camera if several nodes see it.
func (c *cluster) plug(name, serial string, nodes ...string) {
	c.Helper()
	meta := named(name)
	meta.Labels = map[string]string{api.SeenByLabel(nodes[0]): "true"}
	device := &api.Instance{
		TypeMeta: typeOf(api.KindInstance), ObjectMeta: meta,
		Spec:   api.InstanceSpec{ConfigurationName: "cam", Capacity: 1, Shared: len(nodes) > 1, Nodes: nodes},
		Status: api.InstanceStatus{Presence: api.Present, Identity: api.Identity{Serial: serial, Port: "port"}},
	}
	if device.Spec.Shared {
		device.Spec.BrokerProperties = map[string]string{"ONVIF_DEVICE_NAME": "Gate", "ONVIF_DEVICE_IP_ADDRESS": "10.0.0.7"}
	}
	apitest.Put(c.server, apitest.Instances, device)
}

func (c *cluster) unplug(name string) {
	c.server.Delete(apitest.Instances, key(name))
	c.pass(moment)
}

func (c *cluster) expectLost(want string) {
	c.Helper()
	c.pass(noticed)
	var names []string
	for _, lost := range c.config().Status.LostDevices {
		names = append(names, lost.Name)
	}
	c.equal("lost", strings.Join(names, " "), want)
}

// editAndReport has every agent follow an edit.
func (c *cluster) editAndReport(change func(*api.ConfigurationSpec)) {
	c.editConfig(func(config *api.Configuration) { change(&config.Spec) })
	for _, node := range []string{"a", "b", "c"} {
		c.report(node, api.ReasonDevicesFound)
	}
	c.pass(moment)
}

func (c *cluster) dismiss(value string) {
	c.editConfig(func(config *api.Configuration) {
		config.Annotations = map[string]string{contract.DismissedAnnotation: value}
	})
}

// withDevices has a camera that a and b see, and a stick on a.
func withDevices(t *testing.T, test func(c *cluster, p process)) {
	t.Helper()
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		c.plug("camera", "uuid", "a", "b")
		c.plug("stick", "0001", "a")
		p := c.start()
		c.pass(noticed)
		test(c, p)
	})
}

func TestALossIsRecordedUntilTheDeviceIsBack(t *testing.T) {
	withDevices(t, func(c *cluster, p process) {
		died := time.Now().Unix()
		c.unplug("camera")
		c.expectLost("camera")
		c.expectMetric(p.Controller, `petiole_lost_devices{configuration="cam",configuration_namespace="plant"} 1`)
		c.expectMetric(p.Controller, `petiole_lost_device_last_seen_timestamp_seconds{address="10.0.0.7",configuration="cam",`+
			`configuration_namespace="plant",device="camera",device_name="Gate",nodes="a,b"} `+fmt.Sprint(float64(died)))
		c.expectMetric(p.Controller,
			`petiole_configuration_condition{condition="Ready",configuration="cam",configuration_namespace="plant",reason="NothingMatched",status="True"} 1`)

		p.stop()
		c.start()
		c.editAndReport(func(spec *api.ConfigurationSpec) { spec.DiscoveryHandler.DiscoveryDetails = "other: true" })
		c.expectLost("camera")
		c.equal("last seen", c.config().Status.LostDevices[0].LastSeen.Unix(), died)
		c.equal("Events", c.events("DeviceLost"), 1)
		c.plug("camera", "uuid", "a", "b")
		c.expectLost("")
	})
}

func TestAPartThatItsUnitHasReplacedIsNoLoss(t *testing.T) {
	withDevices(t, func(c *cluster, _ process) {
		edit(c, apitest.Instances, "stick", func(i *api.Instance) { i.Status.Replaced = true })
		c.unplug("stick")
		c.unplug("camera")
		c.expectLost("camera")
	})
}

func TestADismissalIsForOneLoss(t *testing.T) {
	withDevices(t, func(c *cluster, _ process) {
		c.unplug("stick")
		c.expectLost("stick")
		c.dismiss("stick@yesterday")
		c.expectLost("stick")
		c.dismiss("stick@" + c.config().Status.LostDevices[0].LastSeen.Format(time.RFC3339))
		c.expectLost("")
		c.plug("stick", "0001", "a")
		c.pass(moment)
		c.unplug("stick")
		c.expectLost("stick")
		c.dismiss("*")
		c.unplug("camera")
		c.expectLost("")
		c.dismiss("")
		c.expectLost("")
	})
}

func TestWhatIsALoss(t *testing.T) {
	details := func(text string) func(*api.ConfigurationSpec) {
		return func(spec *api.ConfigurationSpec) { spec.DiscoveryHandler.DiscoveryDetails = text }
	}
	for name, test := range map[string]struct {
		lost   string
		happen func(c *cluster, p process)
	}{
		"unplugged while held": {"stick", func(c *cluster, _ process) {
			edit(c, apitest.Instances, "stick", func(i *api.Instance) { i.Status.Presence = api.Absent })
		}},
		"unplugged while no controller ran": {"camera stick", func(c *cluster, p process) {
			p.stop()
			c.unplug("stick")
			c.unplug("camera")
			c.start()
		}},
		"missing after a reboot": {"stick", func(c *cluster, _ process) {
			c.setNode("a", corev1.ConditionUnknown)
			c.unplug("stick")
			c.expectLost("")
			c.setNode("a", corev1.ConditionTrue)
		}},
		"unplugged just after an edit of the capacity": {"stick", func(c *cluster, _ process) {
			c.editAndReport(func(spec *api.ConfigurationSpec) { spec.Capacity = new(2) })
			c.unplug("stick")
		}},
		"dead well after an edit of the details": {"camera", func(c *cluster, _ process) {
			c.editAndReport(details("graceSeconds: 10"))
			c.pass(11*time.Second + graceMargin)
			c.unplug("camera")
		}},
		"its clone stays on another node": {"stick", func(c *cluster, p process) {
			c.plug("clone", "0001", "b")
			c.pass(noticed)
			c.unplug("stick")
			c.pass(noticed)
			c.unplug("clone")
			c.expectLost("clone stick")
			c.plug("clone", "0001", "b")
			c.editAndReport(details("other: true"))
			p.stop()
			c.start()
		}},
		"Akri's agent had found it": {"", func(c *cluster, _ process) {
			c.device("akris", 1, "a")
			c.pass(noticed)
			c.unplug("akris")
		}},
		"re-plugged": {"", func(c *cluster, _ process) {
			c.unplug("stick")
			c.pass(lostAfter / 2)
			c.plug("stick", "0001", "a")
			c.pass(noticed)
			c.equal("Events", c.events("DeviceLost"), 0)
		}},
		"moved to another node": {"", func(c *cluster, _ process) {
			c.unplug("stick")
			c.expectLost("stick")
			c.plug("moved", "0001", "b")
		}},
		"a duplicate is merged": {"", func(c *cluster, _ process) {
			c.plug("duplicate", "uuid", "b", "c")
			c.pass(noticed)
			c.unplug("duplicate")
		}},
		"left out by an edit": {"", func(c *cluster, _ process) {
			c.editAndReport(details("other: true"))
			c.unplug("stick")
		}},
		"left out by an edit that shows late": {"", func(c *cluster, _ process) {
			c.unplug("stick")
			c.editAndReport(details("other: true"))
		}},
		"left out by an edit, at the end of the handler's grace": {"", func(c *cluster, _ process) {
			c.editAndReport(details("graceSeconds: 600"))
			c.pass(601 * time.Second)
			c.unplug("camera")
		}},
		"left out by an edit that an agent follows late": {"", func(c *cluster, _ process) {
			c.editConfig(func(config *api.Configuration) { details("other: true")(&config.Spec) })
			c.pass(time.Hour)
			c.report("a", api.ReasonNothingMatched)
			c.unplug("stick")
		}},
		"left out by an edit that waited for its Secret": {"", func(c *cluster, _ process) {
			c.editConfig(func(config *api.Configuration) { details("other: true")(&config.Spec) })
			c.report("a", api.ReasonDiscoveryFailed)
			c.pass(time.Hour)
			c.report("a", api.ReasonNothingMatched)
			c.unplug("stick")
		}},
		"moved while its node was off": {"", func(c *cluster, _ process) {
			c.setNode("a", corev1.ConditionUnknown)
			c.pass(moment)
			c.plug("moved", "0001", "b")
			c.pass(noticed)
			c.setNode("a", corev1.ConditionTrue)
			c.unplug("stick")
		}},
		"unplugged after its clone came while its node was off": {"stick", func(c *cluster, _ process) {
			c.setNode("a", corev1.ConditionUnknown)
			c.pass(moment)
			c.plug("clone", "0001", "b")
			c.pass(noticed)
			c.setNode("a", corev1.ConditionTrue)
			c.pass(noticed)
			c.unplug("stick")
		}},
		"left out by an edit while no controller ran": {"", func(c *cluster, p process) {
			p.stop()
			c.editAndReport(details("other: true"))
			c.unplug("stick")
			c.start()
		}},
		"its node is no longer selected": {"", func(c *cluster, _ process) {
			c.editAndReport(func(spec *api.ConfigurationSpec) { spec.NodeSelector = map[string]string{"name": "a"} })
			c.pass(noticed)
			apitest.Edit(c.server, apitest.Nodes, api.Key{Name: "a"}, func(n *corev1.Node) { n.Labels = nil })
			c.unplug("stick")
		}},
		"its node is deleted": {"", func(c *cluster, _ process) {
			c.server.Delete(apitest.Nodes, api.Key{Name: "a"})
			c.pass(noticed)
			c.equal("known", len(c.config().Status.KnownDevices), 1)
		}},
		"its nodes are down": {"", func(c *cluster, _ process) {
			c.setNode("a", corev1.ConditionUnknown)
			c.setNode("b", corev1.ConditionUnknown)
			c.pass(time.Hour)
			c.equal("Instances", c.names(apitest.Instances), "stick")
		}},
		"its agent is starting": {"", func(c *cluster, _ process) {
			c.report("a", api.ReasonDiscovering)
			c.unplug("stick")
			c.expectLost("")
			c.report("a", api.ReasonDevicesFound)
			c.pass(moment)
			c.plug("stick", "0001", "a")
		}},
		"a new release groups it with another": {"", func(c *cluster, _ process) {
			for _, version := range []string{"1", "2"} {
				c.pass(noticed)
				apitest.Edit(c.server, apitest.AgentStatuses, api.Key{Name: "a"}, func(a *api.AgentStatus) { a.Status.Version = version })
			}
			c.unplug("stick")
		}},
		"it is of a deleted Configuration": {"", func(c *cluster, _ process) {
			old := c.config()
			edit(c, apitest.Instances, "stick", func(i *api.Instance) { i.OwnerReferences = ownedBy(api.APIVersion, api.KindConfiguration, old) })
			c.server.Delete(apitest.Configurations, key("cam"))
			apitest.Put(c.server, apitest.Configurations, &api.Configuration{TypeMeta: old.TypeMeta, ObjectMeta: named("cam"), Spec: old.Spec})
			c.report("a", api.ReasonNothingMatched)
			c.pass(noticed)
			c.unplug("stick")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withDevices(t, func(c *cluster, p process) {
				test.happen(c, p)
				c.expectLost(test.lost)
			})
		})
	}
}

func TestTheRecordIsBounded(t *testing.T) {
	withDevices(t, func(c *cluster, _ process) {
		const many = 2 * maxKnown
		for i := range many {
			c.plug(fmt.Sprint("many-", i), strings.Repeat("x", 1000)+fmt.Sprint(i), "c")
		}
		c.pass(noticed)
		known := c.config().Status.KnownDevices
		c.equal("known", len(known), maxKnown)
		c.equal("the first", known[0], api.DeviceRecord{Name: "camera", Nodes: []string{"a"}, LastSeen: metav1.Time{}})
		for i := range many {
			c.server.Delete(apitest.Instances, key(fmt.Sprint("many-", i)))
		}
		c.pass(noticed)
		c.unplug("stick") // The status had no room for it.
		c.pass(noticed)
		lost := c.config().Status.LostDevices
		c.equal("lost", []any{len(lost), lost[0].Name}, []any{maxLost, "stick"})
		c.equal("a long serial", slices.ContainsFunc(lost, func(r api.DeviceRecord) bool { return len(r.Identity) > maxRecordBytes }), false)
	})
}
