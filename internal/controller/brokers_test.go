package controller

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func withServices(spec api.ConfigurationSpec) api.ConfigurationSpec {
	spec.InstanceServiceSpec, spec.ConfigurationServiceSpec = raw(serviceSpec), raw(serviceSpec)
	return spec
}

func TestBrokersFollowTheirDevice(t *testing.T) {
	spec := withServices(withPods())
	spec.BrokerSpec.Labels = map[string]string{"team": "x"}
	simulate(t, spec, func(c *cluster) {
		device := c.device("cam-1", 2, "a")
		apitest.Put(c.server, apitest.Instances, &api.Instance{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "cam-2"}, Spec: device.Spec})
		p := c.start()
		c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
		pod := c.pod("cam-1-pod")
		c.equal("labels", pod.Labels, "map[akri.sh/configuration:cam akri.sh/instance:cam-1 akri.sh/target-node:a app:cam-1-pod controller:akri.sh team:x]")
		c.equal("owned", metav1.IsControlledBy(pod, device), true)
		c.equal("limit", new(pod.Spec.Containers[0].Resources.Limits["akri.sh/cam-1"]), 1)
		c.equal("selector", get[corev1.Service](c, services, "cam-1-svc").Spec.Selector, "map[akri.sh/instance:cam-1 controller:akri.sh]")
		c.equal("owned", metav1.IsControlledBy(get[corev1.Service](c, services, "cam-svc"), c.config()), true)
		c.expectMetric(p.Controller, `akri_broker_pod_count{configuration="cam",node="a"} 1`)

		for what, cause := range map[string]func(){
			"deletion": func() { c.server.Delete(apitest.Pods, key(pod.Name)) },
			"new address": func() {
				edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Spec.BrokerProperties = map[string]string{"IP": "new"} })
			},
			"edit": func() {
				edit(c, apitest.Configurations, "cam", func(config *api.Configuration) {
					config.Spec.BrokerSpec.BrokerPodSpec = raw(strings.Replace(podSpec, "broker:1", "broker:2", 1))
				})
			},
		} {
			before := c.pod(pod.Name).UID
			cause()
			c.pass(2 * time.Second)
			c.equal("replaced after "+what, c.pod(pod.Name).UID != before, true)
		}
		c.equal("writes of Services", c.count("write", services), 2)

		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Presence = api.Absent })
		c.equal("left over", c.names(apitest.Pods)+c.names(services), "")
	})
}

func TestLongNamesAreValidAndDistinct(t *testing.T) {
	simulate(t, withServices(withPods()), func(c *cluster) {
		node, prefix := strings.Repeat("node.", 20)+"x", "9."+strings.Repeat("c", 70)
		c.setNode(node, corev1.ConditionTrue)
		c.device(prefix+"-1", 2, node, "a")
		c.device(prefix+"-2", 2, node, "a")
		c.start()
		c.equal("pods", len(strings.Fields(c.names(apitest.Pods))), 4)
		c.equal("Services", len(strings.Fields(c.names(services))), 3)
		for name := range strings.FieldsSeq(c.names(services)) {
			c.equal(name, validation.IsDNS1035Label(name), "[]")
		}
	})
}

func TestPlacementHeedsCapacityAffinityAndTaints(t *testing.T) {
	spec := withPods()
	spec.BrokerSpec.BrokerPodSpec = raw(`{"affinity":{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[
		{"matchExpressions":[{"key":"name","operator":"In","values":["b","c"]}]},{"matchExpressions":[{"key":"name","operator":"In","values":["d"]}]}]}}},
		"tolerations":[{"key":"node.kubernetes.io/unreachable","operator":"Exists","effect":"NoSchedule"}],` + podSpec[1:])
	spec.BrokerSpec.MaxPerDevice = 1
	simulate(t, spec, func(c *cluster) {
		c.setNode("d", corev1.ConditionTrue)
		apitest.Edit(c.server, apitest.Nodes, api.Key{Name: "b"}, func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "busy", Effect: corev1.TaintEffectNoSchedule}}
		})
		c.device("cam-1", 3, "a", "b", "c", "d")
		c.start()
		c.device("cam-2", 3, "a", "b", "c", "d")
		c.pass(moment)
		c.equal("pods", c.names(apitest.Pods), "c-cam-1-pod d-cam-2-pod")
		pod := c.pod("c-cam-1-pod")
		c.equal("tolerations", len(pod.Spec.Tolerations), 3)
		terms := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		c.equal("terms", len(terms), 2)
		for _, term := range terms {
			c.equal("term", fmt.Sprint(len(term.MatchExpressions), term.MatchFields), "1 [{metadata.name In [c]}]")
		}
		c.device("cam-3", 1, "a", "b")
		c.expect(api.ConditionReady, "False BrokerUnschedulable", "cam-3")
	})
}

// heldWriter passes nothing on until released is closed.
type heldWriter struct {
	http.ResponseWriter
	released <-chan struct{}
}

func (w heldWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w heldWriter) Write(data []byte) (int, error) {
	<-w.released
	return w.ResponseWriter.Write(data)
}

func TestLaggingViewMakesNoDuplicateAndNoFault(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		released := make(chan struct{})
		release := sync.OnceFunc(func() { close(released) })
		defer release()
		c.server.Intercept(apitest.Match{Verb: "watch", Resource: apitest.Pods}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(heldWriter{w, released}, r)
		})
		c.device("cam-1", 1, "b", "c")
		c.start()
		c.device("cam-1", 1, "a", "b", "c")
		c.pass(10 * time.Second)
		c.equal("pods", c.names(apitest.Pods), "b-cam-1-pod")
		c.equal("refusals", c.events("BrokerRefused"), 0)
		release()
		c.pass(moment)
		c.equal("pods", c.names(apitest.Pods), "b-cam-1-pod")
	})
}

func TestAkrisObjectsAreAdoptedOrRemoved(t *testing.T) {
	simulate(t, withServices(withPods()), func(c *cluster) {
		c.setNode("d", corev1.ConditionTrue)
		device, idle := c.device("cam-1", 1, "a", "b", "c"), c.device("cam-2", 0, "a")
		for node, status := range map[string]corev1.PodStatus{"a": {}, "b": {Phase: corev1.PodRunning}, "d": running()} {
			pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: named(node + "-cam-1-pod"), Status: status}
			pod.Labels = map[string]string{configurationLabel: "cam", targetNodeLabel: node}
			pod.OwnerReferences = ownedBy(api.APIVersion, api.KindInstance, device)
			if status.Phase != "" {
				pod.Spec.NodeName = node
			}
			apitest.Put(c.server, apitest.Pods, pod)
		}
		for _, owner := range []*api.Instance{device, idle} {
			service := &corev1.Service{ObjectMeta: named(owner.Name + "-svc")}
			service.Labels = map[string]string{controllerLabel: api.Group, instanceLabel: owner.Name}
			service.OwnerReferences = ownedBy(api.APIVersion, api.KindInstance, owner)
			apitest.Put(c.server, services, service)
		}
		c.start()
		c.equal("pods", c.names(apitest.Pods), "b-cam-1-pod")
		c.equal("pods made", c.count("create", apitest.Pods), 0)
		c.equal("adopted", c.pod("b-cam-1-pod").Annotations[hashAnnotation] != "", true)
		c.equal("Services", c.names(services), "cam-1-svc cam-svc")
		c.equal("Services made", c.count("create", services), 1)
	})
}

func TestFailingBrokersBackOffAcrossNodesWithoutFlapping(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		c.device("cam-1", 1, "a", "b")
		c.start()
		for start := time.Now(); time.Since(start) < time.Minute; c.pass(moment) {
			if name := c.names(apitest.Pods); c.pod(name).Status.Phase == "" {
				c.setPod(name, running())
				c.setPod(name, corev1.PodStatus{Phase: corev1.PodFailed, Reason: rejectedReason, Message: "no slot"})
			}
			state, _ := c.condition(api.ConditionBrokersReady)
			c.equal("condition", state, "False BrokerFailed")
		}
		if made := c.count("create", apitest.Pods); made < 5 || made > 11 {
			c.Fatalf("%d pods in a minute", made)
		}
		c.equal("recoveries", c.events("BrokersRunning"), 0)
		c.pass(time.Minute)
		c.setPod(c.names(apitest.Pods), running())
		c.expect(api.ConditionBrokersReady, "True BrokersRunning", "")
	})
}

func TestBadEditKeepsTheLastGoodBrokers(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		c.device("cam-1", 1, "a")
		c.start()
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) { config.Spec.BrokerSpec.BrokerPodSpec = raw(`{"contaners":[]}`) })
		c.expect(api.ConditionReady, "False BrokerSpecInvalid", "contaners")
		c.equal("deletions", c.count("delete", apitest.Pods), 0)
		c.server.Delete(apitest.Pods, key("cam-1-pod"))
		c.pass(2 * time.Second)
		c.equal("image", c.pod("cam-1-pod").Spec.Containers[0].Image, "broker:1")
	})
}

func TestFinishedJobIsNotRunAgain(t *testing.T) {
	simulate(t, withServices(withJobs("")), func(c *cluster) {
		c.device("cam-1", 1, "a")
		p := c.start()
		labels := get[batchv1.Job](c, jobs, "cam-1-1-job").Spec.Template.Labels
		for name, value := range get[corev1.Service](c, services, "cam-1-svc").Spec.Selector {
			c.equal(name, labels[name], value)
		}
		edit(c, jobs, "cam-1-1-job", func(job *batchv1.Job) {
			job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
		})
		p.stop()
		c.server.Delete(jobs, key("cam-1-1-job"))
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) { config.Spec.MinDevices = 1 })
		p = c.start()
		c.expectMetric(p.Controller, "petiole_leader 1")
		c.equal("Jobs", c.names(jobs), "")
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) { config.Spec.BrokerSpec = withJobs(`"backoffLimit":1,`).BrokerSpec })
		c.equal("Jobs", c.names(jobs), "cam-1-3-job")
	})
}

func TestJobThatWasCutShortRunsAgain(t *testing.T) {
	spec := withJobs(`"ttlSecondsAfterFinished":0,`)
	spec.NodeLoss.Policy = api.Hold
	simulate(t, spec, func(c *cluster) {
		c.device("cam-1", 1, "a")
		c.start()
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Presence = api.Absent })
		c.equal("Jobs", c.names(jobs), "")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Presence = api.Present })
		c.equal("tolerations under Hold", len(get[batchv1.Job](c, jobs, "cam-1-1-job").Spec.Template.Spec.Tolerations), 2)
	})
}
