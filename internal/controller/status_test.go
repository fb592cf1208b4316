package controller

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func TestStatusTellsTheCasesApart(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		p := c.start()
		c.expect(api.ConditionReady, "True NothingMatched", "said a")
		for _, reason := range []api.Reason{api.ReasonNoHandler, api.ReasonDiscoveryFailed} {
			c.report("b", reason)
			c.expect(api.ConditionReady, "False "+string(reason), "on 1 of 3 nodes (b): said b")
		}
		c.setNode("b", corev1.ConditionUnknown)
		c.expect(api.ConditionReady, "Unknown AgentsAbsent", "(b)")
		c.expectMetric(p.Controller, `petiole_agent_stale{node="b"} 1`)
		c.server.Delete(apitest.Nodes, api.Key{Name: "b"})
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) { config.Spec.MinDevices = 1 })
		c.expect(api.ConditionReady, "Unknown AgentsOutOfDate", "generation 2")
		c.report("a", api.ReasonNothingMatched)
		c.report("c", api.ReasonNothingMatched)
		c.expect(api.ConditionReady, "False TooFewDevices", "")
		c.report("a", api.ReasonDevicesFound)
		c.device("cam-1", 3, "a", "c")
		c.claim("a", "")
		c.expect(api.ConditionReady, "True DevicesFound", "")
		c.pass(statusInterval)
		s := c.config().Status
		c.equal("counts", []int{int(s.ObservedGeneration), s.Devices, s.Nodes, s.SlotsUsed, s.SlotsFree}, "[2 1 2 1 2]")
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) { config.Spec.ContainerPath = "relative" })
		c.expect(api.ConditionReady, "False InvalidConfiguration", "spec.containerPath")
	})
}

func TestOnlyAFaultThatTouchesItsReportsMakesAnAgentAbsent(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		c.start()
		for _, step := range [][2]string{
			{"WatchFailing", "Unknown AgentsAbsent"}, {"NodeCountsNotPatched", "True NothingMatched"},
			{"NodeNotFound", "Unknown AgentsAbsent"}, {"DeadNamesNotRemoved", "True NothingMatched"},
			{"SlotsNotFreed", "Unknown AgentsAbsent"}, {"InstanceNotWritten", "True NothingMatched"},
		} {
			apitest.Edit(c.server, apitest.AgentStatuses, api.Key{Name: "a"}, func(a *api.AgentStatus) {
				a.Status.Conditions = []metav1.Condition{{Type: api.ConditionAPISynced, Status: metav1.ConditionFalse, Reason: step[0]}}
			})
			c.expect(api.ConditionReady, step[1], "")
		}
	})
}

func TestQuietClusterCausesNoWork(t *testing.T) {
	simulate(t, withServices(withPods()), func(c *cluster) {
		c.device("cam-1", 1, "a", "b")
		p := c.start()
		c.setPod("a-cam-1-pod", running())
		c.pass(5 * time.Second)
		// Each pass leaves a new summary.
		summary := func() *api.Summary {
			statuses := p.leading.Load().statuses
			statuses.mu.Lock()
			defer statuses.mu.Unlock()
			return statuses.wanted[key("cam")].summary.Load()
		}
		writes, last := c.writes(), summary()
		apitest.Edit(c.server, apitest.Nodes, api.Key{Name: "a"}, func(n *corev1.Node) { n.Status.Conditions[0].LastHeartbeatTime = metav1.Now() })
		c.pass(3 * time.Minute)
		c.equal("writes", c.writes(), writes)
		c.equal("no further pass", summary() == last, true)

		c.server.Delete(apitest.Configurations, key("cam"))
		c.server.Delete(apitest.Instances, key("cam-1"))
		c.pass(moment)
		c.equal("steps kept", len(p.leading.Load().reconciler.steps), 0)
		c.equal("statuses kept", len(p.leading.Load().statuses.wanted), 0)
	})
}

func TestStatusIsSmallAndCoalesced(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		c.start()
		for i := range 100 {
			c.setNode(fmt.Sprint("n", i), corev1.ConditionTrue)
			c.report(fmt.Sprint("n", i), api.ReasonDiscoveryFailed)
			c.pass(20 * time.Millisecond)
		}
		c.expect(api.ConditionReady, "False DiscoveryFailed", "on 100 of 103 nodes (n0, n1, n10 and 97 more)")
		c.equal("few writes", c.writes() <= 8, true)
	})
}

func TestInALargeClusterCountsWaitAndVerdictsDoNot(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		const nodes = 500
		for i := range nodes {
			c.setNode(fmt.Sprint("n", i), corev1.ConditionTrue)
			c.report(fmt.Sprint("n", i), api.ReasonNothingMatched)
		}
		c.device("cam-1", 3, "a")
		c.start()
		c.expect(api.ConditionReady, "True NothingMatched", "")
		c.claim("a", "")
		c.pass(nodes * countsPerAgent / 2)
		c.equal("slots used, too soon", c.config().Status.SlotsUsed, 0)
		c.pass(nodes * countsPerAgent / 2)
		c.equal("slots used", c.config().Status.SlotsUsed, 1)
		c.report("n7", api.ReasonDiscoveryFailed)
		c.pass(time.Second)
		state, _ := c.condition(api.ConditionReady)
		c.equal("the verdict", state, "False DiscoveryFailed")
	})
}

func TestPodFaultsAreShownAndCleared(t *testing.T) {
	waiting := func(reason string, last *corev1.ContainerStateTerminated) corev1.PodStatus {
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "the cause"}},
			LastTerminationState: corev1.ContainerState{Terminated: last},
		}}}
	}
	for reason, status := range map[string]corev1.PodStatus{
		"BrokerImagePull":     waiting("ErrImagePull", nil),
		"BrokerFailed":        waiting("CreateContainerConfigError", nil),
		"BrokerCrashing":      waiting("CrashLoopBackOff", &corev1.ContainerStateTerminated{ExitCode: 3, Reason: "the cause"}),
		"BrokerUnschedulable": {Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "the cause"}}},
	} {
		t.Run(reason, func(t *testing.T) {
			simulate(t, withPods(), func(c *cluster) {
				c.device("cam-1", 1, "a")
				c.start()
				c.setPod("cam-1-pod", status)
				c.expect(api.ConditionReady, "False "+reason, "the cause")
				c.setPod("cam-1-pod", running())
				c.expect(api.ConditionBrokersReady, "True BrokersRunning", "")
				c.equal("Events", c.events(reason), 1)
			})
		})
	}
}

func TestRefusalsAreShownPacedAndCleared(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		const devices = 40
		undo := c.server.Fail(apitest.Match{Verb: "create", Resource: apitest.Pods}, http.StatusForbidden)
		for i := range devices {
			c.device(fmt.Sprint("cam-", i), 1, "a")
		}
		c.start()
		c.expect(api.ConditionReady, "False BrokerRefused", "forbidden")
		patches := c.count("patch", apitest.Configurations)
		c.pass(10 * time.Second)
		c.equal("status writes", c.count("patch", apitest.Configurations), patches)
		if tries := c.count("create", apitest.Pods); tries > devices+6*pass.RefusalsPerRetry {
			c.Fatalf("%d tries", tries)
		}
		undo()
		c.expect(api.ConditionBrokersReady, "Unknown BrokersStarting", "")
		c.equal("pods", len(strings.Fields(c.names(apitest.Pods))), devices)
	})
}

func TestWebhookThatTimesOutIsShown(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		undo := c.server.Fail(apitest.Match{Verb: "create", Resource: apitest.Pods}, http.StatusGatewayTimeout)
		c.device("cam-1", 1, "a")
		c.start()
		c.expect(api.ConditionReady, "False BrokerRefused", "does not take")
		undo()
		c.expect(api.ConditionBrokersReady, "Unknown BrokersStarting", "")
	})
}

func (c *cluster) putRefusal(name string, uid types.UID) {
	apitest.Put(c.server, apitest.Events, &corev1.Event{
		ObjectMeta: named(name + "." + string(uid)), Reason: "FailedCreate", Message: "exceeded quota", LastTimestamp: metav1.Now(),
		InvolvedObject: corev1.ObjectReference{Kind: "Job", Namespace: "plant", Name: name, UID: uid},
	})
	c.pass(moment)
}

func TestAFailingEventWatchHaltsNothing(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		c.server.Fail(apitest.Match{Resource: apitest.Events}, http.StatusForbidden)
		c.start()
		c.device("cam-1", 1, "a")
		c.pass(2 * time.Second)
		c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
	})
}

func TestJobsRefusedPodIsShown(t *testing.T) {
	simulate(t, withJobs(""), func(c *cluster) {
		c.device("cam-1", 1, "a")
		c.start()
		job := get[batchv1.Job](c, jobs, "cam-1-1-job")
		c.putRefusal(job.Name, "an-earlier-job")
		c.expect(api.ConditionBrokersReady, "Unknown BrokersStarting", "")
		c.putRefusal(job.Name, job.UID)
		c.expect(api.ConditionReady, "False BrokerRefused", "exceeded quota")
		pod := &corev1.Pod{ObjectMeta: named("worker"), Status: running()}
		pod.Labels, pod.OwnerReferences = job.Spec.Template.Labels, ownedBy("batch/v1", "Job", job)
		apitest.Put(c.server, apitest.Pods, pod)
		c.expect(api.ConditionBrokersReady, "True BrokersRunning", "")
	})
}
