package validate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/discovery/details"
)

const (
	placeholder  = "{{PLACEHOLDER}}"
	podSpecField = "spec.brokerSpec.brokerPodSpec"
	jobSpecField = "spec.brokerSpec.brokerJobSpec"
)

// checkBroker finds what the controller, or the API server, would refuse only once there is a device.
func (c *Configuration) checkBroker() {
	broker := c.Object.Spec.BrokerSpec
	var job batchv1.JobSpec
	pod := &job.Template.Spec
	switch {
	case broker == nil:
	case broker.BrokerPodSpec != nil && json.Unmarshal(broker.BrokerPodSpec.Raw, pod) == nil:
		c.checkPod(pod, podSpecField)
	case broker.BrokerJobSpec != nil && json.Unmarshal(broker.BrokerJobSpec.Raw, &job) == nil:
		const field = jobSpecField + ".template.spec"
		if pod.RestartPolicy != corev1.RestartPolicyOnFailure && pod.RestartPolicy != corev1.RestartPolicyNever {
			c.failUnexplained(field+".restartPolicy", "must be OnFailure or Never in a Job")
		}
		c.checkPod(pod, field)
	}
}

func (c *Configuration) failUnexplained(field, message string) {
	if !c.explained(field) {
		c.fail(field, message)
	}
}

func (c *Configuration) checkPod(pod *corev1.PodSpec, field string) {
	if len(pod.Containers) == 0 {
		c.failUnexplained(field+".containers", "is required")
		return
	}
	volumes := map[string]bool{}
	for _, volume := range pod.Volumes {
		volumes[volume.Name] = true
	}
	names, hasDevice := map[string]bool{}, false
	for i, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		at := fmt.Sprintf("%s.initContainers[%d]", field, i)
		if i >= len(pod.InitContainers) {
			at = fmt.Sprintf("%s.containers[%d]", field, i-len(pod.InitContainers))
		}
		switch {
		case len(validation.IsDNS1123Label(container.Name)) > 0:
			c.failUnexplained(at+".name", "is "+details.Quote(container.Name)+"; it must be up to 63 lower-case letters, digits and dashes")
		case names[container.Name]:
			c.fail(at+".name", "another container has this name too")
		}
		names[container.Name] = true
		if container.Image == "" {
			c.failUnexplained(at+".image", "is required")
		}
		for j, mount := range container.VolumeMounts {
			if !volumes[mount.Name] && !c.explained(field+".volumes") {
				c.failUnexplained(fmt.Sprintf("%s.volumeMounts[%d].name", at, j), "the pod has no volume "+details.Quote(mount.Name))
			}
		}
		hasDevice = c.checkResources(container.Resources, at+".resources") || hasDevice
	}
	if !hasDevice && c.hasOwnResources() {
		c.warn(field, `no container has resources.limits: {"`+placeholder+`": 1}, so a broker does not get its own device, and holds none of its slots`)
	}
}

// hasOwnResources reports whether anything can stand for the placeholder.
func (c *Configuration) hasOwnResources() bool {
	spec := &c.Object.Spec
	return spec.PerDeviceResources == nil || *spec.PerDeviceResources || spec.UsesDRA()
}

// checkResources reports whether the container asks for the broker's device, or has a fault where it would.
func (c *Configuration) checkResources(resources corev1.ResourceRequirements, field string) (asks bool) {
	for _, part := range []struct {
		field   string
		amounts corev1.ResourceList
	}{{field + ".limits", resources.Limits}, {field + ".requests", resources.Requests}} {
		asks = asks || c.explained(part.field+"."+placeholder)
		for _, name := range slices.Sorted(maps.Keys(part.amounts)) {
			if name != placeholder && strings.EqualFold(strings.Trim(string(name), "{}$()<>._ "), "PLACEHOLDER") {
				c.fail(part.field+"."+string(name), `is no resource; did you mean "`+placeholder+`"?`)
				asks = true
			}
		}
	}
	limit, limited := resources.Limits[placeholder]
	request, requested := resources.Requests[placeholder]
	at := field + ".limits." + placeholder
	switch slots := int64(c.Object.Spec.Slots()); {
	case !limited && !requested:
		return asks
	case !c.hasOwnResources():
		c.fail(at, "spec.perDeviceResources is false, so no resource can stand for it")
	case requested && !request.Equal(limit) && !c.Object.Spec.UsesDRA():
		c.failUnexplained(field+".requests."+placeholder, needsLimit)
	case limit.Value() > slots && slots > 0:
		c.fail(at, fmt.Sprintf("is %s, but spec.capacity is %d, so no broker can start", &limit, slots))
	}
	return asks || !limit.IsZero() || !request.IsZero()
}
