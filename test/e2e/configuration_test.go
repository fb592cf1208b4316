//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func setDetails(s *lab.Scenario, name string, handler api.DiscoveryHandler) {
	s.Configurations().Patch(name, fmt.Sprintf(`{"spec":{"discoveryHandler":{"discoveryDetails":%q}}}`, handler.DiscoveryDetails))
}

func waitResourceName(s *lab.Scenario, name string) string {
	return s.Configurations().Wait(name, "to get a resource", func(c *api.Configuration) bool { return c.Status.ResourceName != "" }).Status.ResourceName
}

func TestEditsApplyLiveAndSpareHolders(t *testing.T) {
	s := cluster.Parallel(t)
	name := s.Namespace
	pooled, instances := offer(s, 1, 1, lab.Echo("old"))
	old := instances[0].Name
	first := s.RunPod("first", lab.Requests{pooled: 1})

	s.Configurations().Patch(name, `{"spec":{"capacity":3,"brokerProperties":{"MODE":"edited"}}}`)
	s.WaitAllocatable(pooled, 3)
	s.Instances().Wait(old, "to follow the edit", func(i *api.Instance) bool {
		return i.UID == instances[0].UID && i.Spec.Capacity == 3 && i.Spec.BrokerProperties["MODE"] == "edited"
	})
	second := s.RunPod("second", lab.Requests{pooled: 1})
	if got := s.Env("second")["MODE"]; got != "edited" {
		t.Errorf("a pod made after the edit has MODE=%q", got)
	}

	// Both holders keep their IDs, though the capacity is below their number.
	s.Configurations().Patch(name, `{"spec":{"capacity":1}}`)
	s.WaitAllocatable(pooled, 2)

	setDetails(s, name, lab.Echo("new"))
	s.WaitAllocatable(pooled, 3)
	waitPresence(s, old, api.Absent)
	waitHolders(s, old, "first", "second")
	s.RunPod("third", lab.Requests{pooled: 1})
	if got := s.Env("third")["DEBUG_ECHO_DESCRIPTION"]; got != "new" {
		t.Errorf("a pod made after the edit got the device %q", got)
	}
	s.Undisturbed(first, second)

	s.DeletePod("first")
	s.DeletePod("second")
	s.WaitAllocatable(pooled, 1)
	s.Instances().WaitCount(1)
}

func TestTwoNamespacesShareAName(t *testing.T) {
	a := cluster.Parallel(t)
	b := a.InNewNamespace()
	name := a.Namespace
	plain, _ := offer(a, 1, 1, lab.Echo("of-a"))
	waitResourceName(a, name)
	b.Configure(name, 2, lab.Echo("of-b"))
	namespaced := b.Namespace + "." + plain
	if got := waitResourceName(b, name); got != namespaced {
		t.Fatalf("the later Configuration got %s, want %s", got, namespaced)
	}
	b.WaitEvent("", name, namespaced)

	gets := func(s *lab.Scenario, pod, resource, want string) *corev1.Pod {
		running := s.RunPod(pod, lab.Requests{resource: 1})
		if got := s.Env(pod)["DEBUG_ECHO_DESCRIPTION"]; got != want {
			t.Errorf("%s gave the device %q, want %q", resource, got, want)
		}
		return running
	}
	gets(a, "first", plain, "of-a")
	holder := gets(b, "first", namespaced, "of-b")

	a.DeletePod("first")
	a.Configurations().Delete(name)
	a.WaitAllocatable(plain, 0)
	a.Instances().WaitCount(0)

	gets(b, "second", namespaced, "of-b")
	b.Undisturbed(holder)
	if got := waitResourceName(b, name); got != namespaced {
		t.Errorf("the remaining Configuration was renamed to %s", got)
	}
}

func TestTheLongestNames(t *testing.T) {
	s := cluster.Parallel(t)
	// They differ only in what a cut would remove.
	stem := s.Namespace + "." + strings.Repeat("long-name.", 30)[:251-len(s.Namespace)-1] + "x"
	for _, last := range []string{"a", "b"} {
		s.Configure(stem+last, 2, lab.Echo(last))
	}
	for _, instance := range s.Instances().WaitCount(2) {
		name := instance.Spec.ConfigurationName
		if len(name) != 253 {
			t.Fatalf("%q has %d characters, want the longest legal name", name, len(name))
		}
		last := name[len(name)-1:]
		s.RunPod(last, lab.Requests{waitResourceName(s, name): 1, instance.Status.ResourceName: 1})
		if got := s.Env(last)["DEBUG_ECHO_DESCRIPTION"]; got != last {
			t.Errorf("the pod of %s got the device %q", last, got)
		}
		waitHolders(s, instance.Name, last, last)
	}
}

func TestAnInvalidConfigurationIsReportedAndHarmsNoOther(t *testing.T) {
	s := cluster.Parallel(t)
	bad, unknown := s.Namespace+"-bad", s.Namespace+"-unknown"
	s.Configure(bad, 1, lab.Udev(`KERNAL=="ttyUSB0"`))
	s.Configure(unknown, 1, api.DiscoveryHandler{Name: "noSuchHandler"})
	if event := s.WaitEvent(corev1.EventTypeWarning, bad, "KERNAL"); event.Reason != string(api.ReasonInvalid) {
		t.Errorf("the Event's reason is %s", event.Reason)
	}
	s.WaitEvent(corev1.EventTypeWarning, unknown, "noSuchHandler")

	// After a bad edit, the last valid spec keeps serving.
	pooled, _ := offer(s, 1, 1, lab.Echo("good"))
	setDetails(s, s.Namespace, api.DiscoveryHandler{DiscoveryDetails: "descriptions: [unclosed"})
	s.WaitEvent(corev1.EventTypeWarning, s.Namespace, "discoveryDetails")
	s.RunPod("holder", lab.Requests{pooled: 1})

	setDetails(s, bad, lab.Udev(s.NewLoop().Plug().Rule()))
	s.WaitAllocatable("akri.sh/"+bad, 1)
}

func TestAnInstanceIsKeptTrue(t *testing.T) {
	s := cluster.Parallel(t)
	pooled, instances := offer(s, 1, 1, lab.Echo("only"))
	name := instances[0].Name
	s.RunPod("holder", lab.Requests{pooled: 1})

	s.Instances().Delete(name)
	if again := waitHolders(s, name, "holder"); again.UID == instances[0].UID {
		t.Error("the Instance was never deleted")
	}
	s.Instances().Patch(name, `{"spec":{"capacity":7,"deviceUsage":null}}`)
	s.Instances().Wait(name, "to be put right", func(i *api.Instance) bool { return i.Spec.Capacity == 1 && len(i.Spec.DeviceUsage) == 1 })

	s.DeletePod("holder")
	waitHolders(s, name)
	s.Configurations().Delete(s.Namespace)
	s.Instances().WaitCount(0)
	s.WaitAllocatable(pooled, 0)
}
