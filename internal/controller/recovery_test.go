package controller

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func (c *cluster) claim(node, pod string) {
	edit(c, apitest.Instances, "cam-1", func(i *api.Instance) {
		i.Spec.DeviceUsage = map[string]string{"cam-1-0": api.Usage(node, "cam-1-0")}
		i.Status.Holders = []api.Holder{{Slot: "cam-1-0", Resource: "akri.sh/cam", ID: "cam-1-0", Node: node, Pod: pod}}
	})
}

func (c *cluster) used() int {
	c.Helper()
	return slotsUsed(get[api.Instance](c, apitest.Instances, "cam-1"))
}

// loseNode cuts off a, which has the broker and the slot. The grace time is a minute.
func loseNode(t *testing.T, policy api.NodeLossPolicy, test func(c *cluster)) {
	t.Helper()
	spec := withPods()
	spec.NodeLoss = api.NodeLoss{Policy: policy, GraceSeconds: 60}
	simulate(t, spec, func(c *cluster) {
		c.device("cam-1", 1, "a", "b")
		c.start()
		c.setPod("a-cam-1-pod", running())
		c.claim("a", "plant/a-cam-1-pod")
		c.setNode("a", corev1.ConditionUnknown)
		test(c)
	})
}

func (c *cluster) expectAfter(span time.Duration, used int, pods string) {
	c.Helper()
	c.pass(span)
	c.equal("slots used", c.used(), used)
	c.equal("pods", c.names(apitest.Pods), pods)
}

func TestLostNodeIsReleasedButNotAfterABlip(t *testing.T) {
	loseNode(t, api.Release, func(c *cluster) {
		c.pass(50 * time.Second)
		c.setNode("a", corev1.ConditionTrue)
		c.pass(moment)
		c.setNode("a", corev1.ConditionUnknown)
		c.expectAfter(59*time.Second, 1, "a-cam-1-pod")
		c.expectAfter(3*time.Second, 0, "b-cam-1-pod")
		c.equal("Events", c.events("NodeLost"), 1)

		c.claim("a", "") // Its agent lives on.
		c.expectAfter(50*time.Second, 1, "b-cam-1-pod")
		c.expectAfter(15*time.Second, 0, "b-cam-1-pod")
	})
}

func TestOutageDoesNotCountAsGrace(t *testing.T) {
	loseNode(t, api.Release, func(c *cluster) {
		c.pass(20 * time.Second)
		c.server.Down()
		c.pass(2 * time.Minute)
		c.server.Up()
		c.expectAfter(35*time.Second, 1, "a-cam-1-pod")
		c.expectAfter(20*time.Second, 0, "b-cam-1-pod")
	})
}

func TestHoldLastsUntilTheNodeIsDeleted(t *testing.T) {
	loseNode(t, api.Hold, func(c *cluster) {
		c.expectAfter(6*time.Minute, 1, "a-cam-1-pod")
		c.server.Delete(apitest.Nodes, api.Key{Name: "a"})
		c.expectAfter(moment, 0, "b-cam-1-pod")
	})
}

func (c *cluster) workload(name string, owned bool, resource corev1.ResourceName, status corev1.PodStatus) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: named(name), Status: status, Spec: corev1.PodSpec{
		NodeName: "a", Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{resource: {}}}}},
	}}
	if owned {
		pod.OwnerReferences = ownedBy("apps/v1", "StatefulSet", &metav1.ObjectMeta{Name: "app", UID: "app"})
	}
	return apitest.Put(c.server, apitest.Pods, pod)
}

func TestStrandedPods(t *testing.T) {
	outdate := func(i *api.Instance) { i.Status.Holders[0].Outdated = true }
	for name, test := range map[string]struct {
		evict, owned        bool
		change              func(*api.Instance)
		soon, later, events int
	}{
		"renumbered":   {true, true, outdate, 1, 1, 0},
		"moved":        {true, true, func(i *api.Instance) { i.Spec.Nodes = []string{"b"} }, 1, 1, 0},
		"away":         {true, true, func(i *api.Instance) { i.Spec.Nodes, i.Status.Presence = nil, api.Absent }, 0, 1, 0},
		"no owner":     {true, false, outdate, 0, 0, 2},
		"not opted in": {false, true, outdate, 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, api.ConfigurationSpec{StrandedPods: api.StrandedPods{Evict: test.evict}}, func(c *cluster) {
				c.device("cam-1", 1, "a", "b")
				c.workload("app-0", test.owned, "akri.sh/cam", running())
				c.claim("a", "plant/app-0")
				c.start()
				edit(c, apitest.Instances, "cam-1", test.change)
				c.equal("evictions at once", c.count("create", apitest.Pods), test.soon)
				c.workload("app-0", test.owned, "akri.sh/cam", running()) // A successor has the same name.
				c.pass(70 * time.Second)
				c.equal("evictions", c.count("create", apitest.Pods), test.later)
				c.equal("Events", c.events("PodStranded"), test.events)
			})
		})
	}
}

func TestAPodThatCanOpenAnothersDeviceIsEvictedByDefault(t *testing.T) {
	for name, test := range map[string]struct {
		spec              api.StrandedPods
		owned             bool
		replug            api.Replug
		evictions, events int
	}{
		"exposed":      {api.StrandedPods{}, true, api.Replug{Exposed: true}, 1, 0},
		"with evict":   {api.StrandedPods{Evict: true}, true, api.Replug{Exposed: true}, 1, 0},
		"no owner":     {api.StrandedPods{}, false, api.Replug{Exposed: true}, 0, 2},
		"spared":       {api.StrandedPods{KeepExposed: true}, true, api.Replug{Exposed: true}, 0, 0},
		"only failed":  {api.StrandedPods{}, true, api.Replug{Count: 1, Result: api.ReplugFailed}, 0, 0},
		"has followed": {api.StrandedPods{Evict: true}, true, api.Replug{Count: 1, Result: api.ReplugFollowed}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, api.ConfigurationSpec{StrandedPods: test.spec}, func(c *cluster) {
				c.device("cam-1", 1, "a")
				c.workload("app-0", test.owned, "akri.sh/cam", running())
				c.claim("a", "plant/app-0")
				c.start()
				edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Holders[0].Replug = test.replug })
				c.equal("evictions at once", c.count("create", apitest.Pods), test.evictions)
				c.pass(70 * time.Second)
				c.equal("evictions", c.count("create", apitest.Pods), test.evictions)
				c.equal("Events", c.events("PodStranded"), test.events)
			})
		})
	}
}

func TestAContainerThatARestartFixesIsEvictedOnlyIfItRunsOn(t *testing.T) {
	simulate(t, api.ConfigurationSpec{StrandedPods: api.StrandedPods{Evict: true}}, func(c *cluster) {
		status := func(container string) corev1.PodStatus {
			status := running()
			if container != "" {
				status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: container, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
			}
			return status
		}
		c.device("cam-1", 1, "a")
		c.workload("app-0", true, "akri.sh/cam", status("first"))
		c.claim("a", "plant/app-0")
		c.start()
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Holders[0].Outdated, i.Status.Holders[0].CDI = true, true })
		edit(c, apitest.Pods, "app-0", func(p *corev1.Pod) { p.Status = status("") })
		c.pass(5 * restartGrace)
		edit(c, apitest.Pods, "app-0", func(p *corev1.Pod) { p.Status = status("second") })
		c.pass(restartGrace)
		c.equal("evictions while it restarts", c.count("create", apitest.Pods), 0)
		c.pass(2 * restartGrace)
		c.equal("evictions once it runs on", c.count("create", apitest.Pods), 1)
	})
}

func TestAPodWhoseInitContainerHadTheDeviceIsNotStranded(t *testing.T) {
	simulate(t, api.ConfigurationSpec{StrandedPods: api.StrandedPods{Evict: true}}, func(c *cluster) {
		c.device("cam-1", 1, "a")
		pod := c.workload("app-0", true, "akri.sh/cam", running())
		pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, []corev1.Container{{Name: "main"}}
		apitest.Put(c.server, apitest.Pods, pod)
		c.claim("a", "plant/app-0")
		c.start()
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Spec.Nodes, i.Status.Presence = nil, api.Absent })
		c.pass(70 * time.Second)
		c.equal("evictions", c.count("create", apitest.Pods), 0)
	})
}

func TestLeftoversAreRemoved(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		c.device("cam-1", 1, "a")
		c.device("cam-2", 1)
		c.device("cam-3", 1, "deleted-node")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) {
			i.Finalizers = []string{"a", "example.com/backup", "other"}
			i.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "a-fin", Operation: metav1.ManagedFieldsOperationApply}}
		})
		c.start()
		c.equal("Instances", c.names(apitest.Instances), "cam-1")
		c.equal("finalizers", get[api.Instance](c, apitest.Instances, "cam-1").Finalizers, "[example.com/backup other]")
		c.pass(5 * time.Second)
		reads := c.count("get", apitest.Instances)
		c.pass(20 * time.Second)
		c.equal("reads", c.count("get", apitest.Instances), reads)
	})
}

func TestNothingIsDoneOnAnUnsyncedView(t *testing.T) {
	for _, resource := range []string{apitest.Nodes, apitest.Pods, apitest.Instances, apitest.Configurations, apitest.AgentStatuses, jobs, services} {
		t.Run(resource, func(t *testing.T) {
			simulate(t, withPods(), func(c *cluster) {
				undo := c.server.Fail(apitest.Match{Verb: "list", Resource: resource}, http.StatusForbidden)
				c.device("cam-1", 1, "a")
				c.start()
				c.pass(5 * time.Second)
				c.equal("writes", c.writes(), 0)
				undo()
				c.pass(15 * time.Second)
				c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
			})
		})
	}
}
