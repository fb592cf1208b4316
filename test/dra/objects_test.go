//go:build e2e

package dra

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func waitNoObjects(s *lab.Scenario) {
	s.Eventually("the DeviceClass and the template to go", func() error {
		_, class := s.Kube.ResourceV1().DeviceClasses().Get(s.Context(), api.DeviceClassName(ownKey(s)), metav1.GetOptions{})
		_, template := s.Kube.ResourceV1().ResourceClaimTemplates(s.Namespace).Get(s.Context(), s.Namespace, metav1.GetOptions{})
		if !apierrors.IsNotFound(class) || !apierrors.IsNotFound(template) {
			return errors.Join(errors.New("one is still there"), class, template)
		}
		return nil
	})
	s.WaitSlots(localPool(s), 0)
}

func objects(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 100, lab.Echo("a", "b"), lab.WithDRA, func(spec *api.ConfigurationSpec) {
		spec.BrokerProperties = map[string]string{"PASSWORD": "hunter2"}
	})
	if name := waitWorking(s, s.Namespace).Status.DeviceClassName; name != api.DeviceClassName(ownKey(s)) {
		t.Errorf("status.deviceClassName is %q", name)
	}
	before := s.WaitSlots(localPool(s), 200)
	if len(before) != 2 || strings.Contains(before[0].String(), "hunter2") {
		t.Errorf("there are %d slices, and the first is %s", len(before), before[0].String())
	}
	s.Configurations().Patch(s.Namespace, `{"spec":{"capacity":101}}`)
	if after := s.WaitSlots(localPool(s), 202); after[0].ResourceVersion != before[0].ResourceVersion {
		t.Error("the full slice was rewritten for slots that went into the other")
	}
	// Pods spread over the devices.
	s.RunPod("first", nil, lab.Claiming(s.Namespace))
	s.RunPod("second", nil, lab.Claiming(s.Namespace))
	if a, b := s.Env("first")["DEBUG_ECHO_DESCRIPTION"], s.Env("second")["DEBUG_ECHO_DESCRIPTION"]; a == "" || b == "" || a == b {
		t.Errorf("the pods got %q and %q", a, b)
	}

	s.Run("kubectl", "-n", s.Namespace, "delete", "deviceclass/"+api.DeviceClassName(ownKey(s)), "resourceclaimtemplate/"+s.Namespace,
		"resourceslice/"+before[0].Name)
	s.WaitSlots(localPool(s), 202)
	s.RunPod("third", nil, lab.Claiming(s.Namespace))

	s.Configurations().Delete(s.Namespace)
	waitNoObjects(s)
	s.Restart("first")()
	s.DeletePod("first")
}

func switching(t *testing.T) {
	s := cluster.Parallel(t)
	resource := api.PooledResource(s.Namespace)
	s.Configure(s.Namespace, 2, lab.Echo("stick"))
	plugin := s.RunPod("plugin", lab.Requests{resource: 1})

	s.Configurations().Patch(s.Namespace, `{"spec":{"allocation":"DRA"}}`)
	s.WaitAllocatable(resource, 1)
	claim := s.RunPod("claim", nil, lab.Claiming(s.Namespace))
	s.CreatePod("waiting", nil, lab.Claiming(s.Namespace))
	waitTurnedDown(s, "waiting", noFreeSlot)
	waitHolders(s, "claim", "plugin")
	s.Undisturbed(plugin)
	s.DeletePod("plugin")
	s.WaitRunning("waiting")

	s.Configurations().Patch(s.Namespace, `{"spec":{"allocation":"DevicePlugin"}}`)
	waitNoObjects(s)
	s.Configurations().Wait(s.Namespace, "to name no DeviceClass", func(c *api.Configuration) bool { return c.Status.DeviceClassName == "" })
	s.CreatePod("last", lab.Requests{resource: 1})
	s.WaitUnschedulable("last", resource)
	s.DeletePod("waiting")
	s.WaitRunning("last")
	waitHolders(s, "claim", "last")
	s.Undisturbed(claim)
}

func waitExtendedName(s *lab.Scenario) {
	s.Eventually("the DeviceClass to stand for the resource", func() error {
		class, err := s.Kube.ResourceV1().DeviceClasses().Get(s.Context(), api.DeviceClassName(ownKey(s)), metav1.GetOptions{})
		if err == nil && class.Spec.ExtendedResourceName == nil {
			err = errors.New("it does not")
		}
		return err
	})
}

func extendedResources(t *testing.T) {
	s := cluster.Parallel(t)
	slot := lab.Requests{api.PooledResource(s.Namespace): 1}
	s.Configure(s.Namespace, 1, lab.Echo("a", "b"), lab.WithDRA)
	waitExtendedName(s)
	s.RunPod("unchanged", slot, func(spec *corev1.PodSpec) {
		spec.Containers = append(spec.Containers, lab.Container("other", "trap 'exit 0' TERM; sleep inf & wait", slot))
	})
	other, err := s.Kubectl("exec", "unchanged", "-c", "other", "--", "sh", "-c", "echo $DEBUG_ECHO_DESCRIPTION")
	s.Must(err)
	if main := s.Env("unchanged")["DEBUG_ECHO_DESCRIPTION"]; main+other != "ab" && main+other != "ba" {
		t.Errorf("the containers got %q and %q", main, other)
	}
	s.CreatePod("waiting", slot)
	waitTurnedDown(s, "waiting", noFreeSlot)
	s.DeletePod("unchanged")
	s.WaitRunning("waiting")
}

func brokers(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, lab.Echo("a", "b", "c"), lab.WithDRA, lab.WithBrokers())
	var pods []*corev1.Pod
	s.Eventually("the brokers", func() (err error) {
		pods, err = s.Brokers(s.Namespace, 3)
		return err
	})
	for _, pod := range pods {
		instance := s.Instances().Wait(pod.Labels["akri.sh/instance"], "to be held by its broker", func(i *api.Instance) bool {
			return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod == s.Namespace+"/"+pod.Name
		})
		s.Expect(pod.Name, "echo $DEBUG_ECHO_DESCRIPTION", instance.Spec.BrokerProperties["DEBUG_ECHO_DESCRIPTION"])
	}
	waitWorking(s, s.Namespace)
	if held, err := s.Metric("petiole_slots_held", `configuration="`+s.Namespace+`"`); held != 3 {
		t.Errorf("petiole_slots_held is %v: %v", held, err)
	}
}
