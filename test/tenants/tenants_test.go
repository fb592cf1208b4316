//go:build e2e

package tenants

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// The steps share one controller. Each is given the namespaces of an owner, a friend and a stranger.
func TestTenants(t *testing.T) {
	owner := cluster.Serial(t)
	friend, stranger, outside := owner.InNewNamespace(), owner.InNewNamespace(), owner.InNewNamespace()
	checkAudit(owner, "get", "patch")
	serveOnly(owner, owner.Namespace, friend.Namespace, stranger.Namespace)
	// With no rule at all, the policy's answer has no hash.
	stranger.On(lab.Node2).Configure("gpu", 1, lab.Echo("one"), called("example.com/gpu"), allow(stranger))
	aStrangerWaitsWithoutAController(owner, friend, stranger)
	owner.StartController()
	waitCondition(stranger, "gpu", api.ConditionRestricted, "Pending", "no agent has given")
	for _, step := range []func(owner, friend, stranger *lab.Scenario){onlyListedNamespacesGetTheDevice, everyFormOfName, othersNames, createdAgain} {
		step(owner, friend, stranger)
	}
	outsideTheNamespaces(outside, stranger)
	policyRemovedAndBack(owner, stranger)
}

func aStrangerWaitsWithoutAController(owner, friend, stranger *lab.Scenario) {
	pooled := api.PooledResource(owner.Namespace)
	stranger.CreatePod("early", lab.Requests{pooled: 1})
	// A kubelet that does not know the resource yet starts this one without it.
	stranger.RunPod("bound", lab.Requests{pooled: 1}, func(spec *corev1.PodSpec) { spec.NodeName = stranger.Node })
	owner.Configure(owner.Namespace, 2, lab.Echo("one"), allow(friend), lab.WithBrokers())
	owner.Instances().WaitCount(1)
	owner.WaitAllocatable(pooled, 0)
	stranger.WaitUnschedulable("early", pooled)
	// One that goes round the scheduler gets nothing either.
	stranger.CreatePod("direct", lab.Requests{pooled: 1}, func(spec *corev1.PodSpec) { spec.NodeName = stranger.Node })
	stranger.WaitPod("direct", "to be rejected", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed })
}

func onlyListedNamespacesGetTheDevice(owner, friend, stranger *lab.Scenario) {
	name := owner.Namespace
	pooled := api.PooledResource(name)
	key := api.Key{Namespace: owner.Namespace, Name: name}
	waitCondition(owner, name, api.ConditionRestricted, "WaitingPods", stranger.Namespace+"/bound")
	owner.WaitAllocatable(pooled, 0)
	stranger.DeletePod("bound")
	stranger.WaitPod("early", "to be stopped", func(pod *corev1.Pod) bool {
		return pod.Status.Reason == "NamespaceNotAllowed" && pod.Spec.NodeName == ""
	})
	waitInForce(owner, name)
	owner.Eventually("the broker", func() error { _, err := owner.Brokers(name, 1); return err })
	holder := friend.RunPod("holder", lab.Requests{pooled: 1})

	own := owner.Instances().WaitCount(1)[0].Status.ResourceName
	mustDeny(stranger, key, pooled, own)
	for _, restart := range []*corev1.ContainerRestartPolicy{nil, new(corev1.ContainerRestartPolicyAlways)} {
		spec := wanting("example.com/gpu")
		spec.InitContainers = wanting(own).Containers
		spec.InitContainers[1].Name, spec.InitContainers[1].RestartPolicy, spec.InitContainers[0].Name = "init", restart, "first"
		stranger.Must(denied(stranger, spec, own, key))
	}
	// Charts write a limit of 0 for a device that is turned off. It must hide no other container's.
	both := wanting(pooled, pooled)
	both.Containers[1].Resources.Limits[corev1.ResourceName(pooled)] = resource.Quantity{}
	stranger.Must(denied(stranger, both, pooled, key))
	stranger.Must(admit(stranger, corev1.PodSpec{Containers: both.Containers[:2]}))
	stranger.Must(admit(stranger, wanting(pooled+"-2", pooled+"x", "example.com/gpu")))

	owner.Configurations().Patch(name, fmt.Sprintf(`{"spec":{"allowedNamespaces":[%q]}}`, stranger.Namespace))
	waitCondition(owner, name, api.ConditionRestricted, "EarlierPods", friend.Namespace+"/holder")
	owner.WaitEvent(corev1.EventTypeWarning, name, "was admitted before")
	mustDeny(friend, key, pooled)
	stranger.Must(admit(stranger, wanting(pooled, own)))
	friend.Undisturbed(holder)

	owner.Configurations().Patch(name, `{"spec":{"allowedNamespaces":null}}`)
	friend.Eventually("the resource to be open", func() error { return admit(friend, wanting(pooled)) })
	if _, err := owner.Kubectl("patch", "configuration", name, "--type=merge", "-p", `{"spec":{"allowedNamespaces":[]}}`); err == nil || !strings.Contains(err.Error(), "at least 1") {
		owner.Must(fmt.Errorf("an empty list gave: %w", err))
	}
}

func everyFormOfName(owner, friend, stranger *lab.Scenario) {
	name := owner.Namespace + "-forms"
	long, chosen, hexed := name+strings.Repeat("-long", 12), "squat.ai/"+name, name+"-202401"
	first := owner.Configure(name, 1, lab.Echo("one"), allow(owner)).Key()
	owner.Configurations().Wait(name, "to have its name", func(c *api.Configuration) bool { return c.Status.ResourceName != "" })
	namesake := friend.Configure(name, 1, lab.Echo("one"), allow(friend)).Key()
	longKey := friend.Configure(long, 1, lab.Echo("one"), allow(friend)).Key()
	chosenKey := friend.Configure("chosen", 1, lab.Echo("one"), allow(friend), called(chosen)).Key()
	stranger.Configure(hexed, 1, lab.Echo("one"))

	mustDeny(friend, first, waitInForce(owner, name))
	for _, key := range []api.Key{namesake, longKey, chosenKey} {
		mustDeny(owner, key, waitInForce(friend, key.Name))
	}
	mustDeny(stranger, namesake, api.NamespacedResource(namesake))
	mustDeny(stranger, chosenKey, chosen)
	for _, device := range friend.Instances().WaitCount(3) {
		mustDeny(stranger, api.Key{Namespace: friend.Namespace, Name: device.Spec.ConfigurationName}, device.Status.ResourceName)
		friend.Must(admit(friend, wanting(device.Status.ResourceName)))
	}
	// Its name looks like that of a device of the first.
	stranger.Must(admit(stranger, wanting(api.PooledResource(hexed), stranger.Instances().WaitCount(1)[0].Status.ResourceName)))
}

// The stranger's Configurations are on the other node, whose agent gives them the names that they choose.
func othersNames(owner, friend, stranger *lab.Scenario) {
	closed, open := "squat.ai/"+owner.Namespace+"-closed", "squat.ai/"+owner.Namespace+"-open"
	owner.Configure("open", 1, lab.Echo("one"), called(open))
	key := owner.Configure("closed", 1, lab.Echo("one"), called(closed), allow(friend)).Key()
	waitInForce(owner, "closed")
	elsewhere := stranger.On(lab.Node2)
	elsewhere.Configure("opener", 1, lab.Echo("one"), called(closed))
	elsewhere.WaitAllocatable(closed, 1)
	elsewhere.Configure("closer", 1, lab.Echo("one"), called(open), allow(stranger))
	waitCondition(stranger, "closer", api.ConditionRestricted, string(api.ReasonNameTaken), owner.Namespace+"/open")
	mustDeny(stranger, key, closed)
	friend.Must(admit(friend, wanting(open, closed, "example.com/gpu")))
}

func createdAgain(owner, friend, stranger *lab.Scenario) {
	resource := "squat.ai/" + owner.Namespace + "-again"
	key := owner.Configure("again", 1, lab.Echo("one"), called(resource), allow(friend)).Key()
	waitInForce(owner, "again")
	owner.Configurations().Delete("again")
	owner.WaitAllocatable(resource, 0)
	mustDeny(stranger, key, resource)
	owner.Configure("again", 1, lab.Echo("one"), called(resource), allow(owner))
	mustDeny(stranger, key, resource)
	waitInForce(owner, "again")
	mustDeny(friend, key, resource)
	owner.Configurations().Delete("again")
	owner.Configure("again", 1, lab.Echo("one"), called(resource))
	stranger.Eventually("the resource to be open", func() error { return admit(stranger, wanting(resource)) })
}

func outsideTheNamespaces(outside, stranger *lab.Scenario) {
	name := outside.Namespace
	outside.Configure(name, 1, lab.Echo("one"), lab.WithBrokers(), allow(outside))
	outside.Configurations().Wait(name, "to have its device counted", func(c *api.Configuration) bool { return c.Status.Devices == 1 })
	waitCondition(outside, name, api.ConditionReady, "NamespaceNotServed", "--namespaces")
	outside.WaitEvent(corev1.EventTypeWarning, name, "--namespaces")
	_, err := outside.Brokers(name, 0)
	outside.Must(err)
	stranger.Must(admit(stranger, wanting(api.PooledResource(name))))
}

// After such a round an API server no longer updates its cache of ConfigMaps.
func policyRemovedAndBack(owner, stranger *lab.Scenario) {
	resource := "squat.ai/" + owner.Namespace + "-closed"
	restore := removePolicy(owner)
	owner.Configurations().Patch("closed", fmt.Sprintf(`{"spec":{"allowedNamespaces":[%q]}}`, owner.Namespace))
	waitCondition(owner, "closed", api.ConditionRestricted, "PolicyMissing", "tenant-policy.yaml")
	waitPolicyReloaded(owner)
	stranger.Must(admit(stranger, wanting(resource)))
	restore()
	waitInForce(owner, "closed")
	mustDeny(stranger, api.Key{Namespace: owner.Namespace, Name: "closed"}, resource)
}
