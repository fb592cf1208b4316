package diagnose

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// controllerCondition returns a condition only while a controller runs to keep it up to date.
// The Diagnosis says why there is none.
func (c *Cluster) controllerCondition(config *api.Configuration, kind, need string) (*metav1.Condition, Diagnosis) {
	switch controllers := c.Workload(ControllerName); {
	case c.Has(SystemPods) && len(controllers) == 0:
		return nil, verdict(Failed, "ControllerAbsent", "It has %s, and so needs the controller, which has no pod.", need).then(runDoctor)
	case allIgnore(controllers, config.Namespace):
		return nil, verdict(Failed, reasonNotServed, "It has %s, and the controller's --namespaces leaves out %s.", need, config.Namespace).
			then("Give the controller the same --namespaces as the agents.")
	case len(controllers) > 0 && !slices.ContainsFunc(controllers, Runs):
		return nil, verdict(Pending, "ControllerAbsent", "It has %s, and the controller's %s.", need, c.WhyNotRunning(controllers[0])).then(runDoctor)
	}
	d := verdict(Pending, "NoStatus", "It has %s, and the controller has not reported on generation %d.", need, config.Generation).
		then("If that lasts, run kubectl petiole doctor.")
	d.GiveUpAfter = 2 * reportTimeout // A new controller first waits for the lease.
	return current(config, kind), d
}

func (c *Cluster) restriction(config *api.Configuration) Diagnosis {
	if config.Spec.AllowedNamespaces == nil {
		return Diagnosis{State: OK}
	}
	switch found, problem := c.controllerCondition(config, api.ConditionRestricted, "spec.allowedNamespaces"); {
	case found == nil:
		return problem
	case found.Status == metav1.ConditionFalse:
		return verdict(Failed, "NotRestricted", "spec.allowedNamespaces is not fully in force (%s): %s.", found.Reason, found.Message).
			then("Remove that cause; kubectl petiole doctor checks the admission policy.")
	case found.Status != metav1.ConditionTrue:
		return verdict(Pending, "NotRestricted", "spec.allowedNamespaces is not in force yet.").then("Wait a moment.")
	}
	return Diagnosis{State: OK}
}

func (c *Cluster) brokers(config *api.Configuration, devices []Device) Diagnosis {
	if config.Spec.BrokerSpec == nil && current(config, api.ConditionBrokersReady) == nil {
		return Diagnosis{State: OK}
	}
	found, problem := c.controllerCondition(config, api.ConditionBrokersReady, "brokers")
	present := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return d.Health != Healthy })
	switch {
	case found == nil:
		return problem
	case found.Status == metav1.ConditionFalse:
		return c.brokenBroker(config, found)
	// The condition is True while there is no device, so it counts only once the status has the present devices.
	case found.Status != metav1.ConditionTrue || config.Status.Devices < len(present):
		return verdict(Pending, "BrokersStarting", "Its brokers are starting.").then("Wait; if that lasts, run kubectl petiole why on a broker's pod.")
	}
	return Diagnosis{State: OK}
}

func (c *Cluster) brokenBroker(config *api.Configuration, found *metav1.Condition) Diagnosis {
	d := verdict(Failed, found.Reason, "A broker fails: %s.", strings.TrimSuffix(found.Message, "."))
	if named := c.firstPodNamed(config.Namespace, found.Message); named != nil && found.Reason != "BrokerRefused" {
		switch ofPod := c.diagnosePod(named); ofPod.Reason {
		case reasonMissingGroup, reasonRootOnly, reasonSlotsTaken:
			return verdict(Failed, ofPod.Reason, "Broker %s fails. %s", named.Name, ofPod.Message).
				then("%s A broker's spec is in %s.", ofPod.Next, edit(config))
		case reasonCrashing:
			return d.then("%s", ofPod.Next)
		}
	}
	switch found.Reason {
	case "BrokerSpecInvalid":
		return d.then("Fix the spec; kubectl petiole validate -f FILE gives the line.")
	case "BrokerRefused":
		return d.then("Make the broker fit that quota or policy, or change the policy. The controller tries again by itself.")
	case "BrokerImagePull":
		return d.then("Fix the image's name or imagePullSecrets: %s.", edit(config))
	case "BrokerUnschedulable":
		return d.then("Let the broker run on the device's node, by its tolerations, affinity and requests: %s.", edit(config))
	}
	return d.then("Read its log: kubectl logs -n %s -l %s=%s.", config.Namespace, BrokerLabel, api.ShortName(config.Name))
}

// firstPodNamed finds the pod that a condition is about, for which it has no field. A later name may be from that pod's log.
func (c *Cluster) firstPodNamed(namespace, message string) *corev1.Pod {
	for word := range strings.FieldsSeq(message) {
		if pod := find(c.Pods, func(pod *corev1.Pod) bool { return pod.Namespace == namespace && pod.Name == word }); pod != nil {
			return pod
		}
	}
	return nil
}
