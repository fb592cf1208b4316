package clustertest

import (
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// UseDRA switches Healthy's Configuration to DRA, with all published, on a cluster without extended resources for it.
func UseDRA(c *diagnose.Cluster) {
	config, device := &c.Configurations[0], &c.Instances[0]
	class := api.DeviceClassName(config.Key())
	config.Spec.Allocation, config.Status.DeviceClassName = api.AllocationDRA, class
	config.Status.Conditions = []metav1.Condition{{Type: api.ConditionPublished, Status: metav1.ConditionTrue, ObservedGeneration: 1}}
	device.Spec.CDIName, device.Status.ResourceName = "akri.sh/zigbee=a9edf2", ""
	device.Status.Attributes = map[string]string{"vendor": "10c4", "serial": "0001", "interface": "0"}
	c.AgentStatuses[0].Status.Runtime = api.Runtime{Injection: api.InjectionCDI}

	c.DeviceClasses = []resourcev1.DeviceClass{{ObjectMeta: metav1.ObjectMeta{Name: class}}}
	c.DeviceClasses[0].Spec.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "akri.sh"`}}}
	c.ClaimTemplates = []resourcev1.ResourceClaimTemplate{{ObjectMeta: metav1.ObjectMeta{Namespace: config.Namespace, Name: config.Name}}}
	c.ClaimTemplates[0].Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{
		{Name: "device", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 1}},
	}
	wanted := pool.Wanted{Configuration: config.Key(), Node: "edge", Groups: []pool.Group{{
		Reach:   pool.Reach{NodeName: "edge"},
		Devices: []pool.Device{{Instance: device.Name, Digest: "a9edf2", Attributes: device.Status.Attributes, Free: 1}},
	}}}
	c.ResourceSlices = []pool.Slice{*wanted.Plan(nil).Create[0]}
}
