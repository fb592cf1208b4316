package controller

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

const (
	className = "cam.plant.akri.sh"
	// settle covers the wait between two tries of one write, and that before unused labels go.
	settle = 4 * time.Second
)

var draRequests = apitest.Match{Group: apitest.DRAGroup}

func throughDRA(spec api.ConfigurationSpec) api.ConfigurationSpec {
	spec.Allocation = api.AllocationDRA
	return spec
}

func plainDRA() api.ConfigurationSpec { return throughDRA(api.ConfigurationSpec{}) }

func (c *cluster) allocateBy(allocation api.Allocation) {
	c.editConfig(func(config *api.Configuration) { config.Spec.Allocation = allocation })
}

// camera puts the shared device cam-<digest>.
func (c *cluster) camera(digest string, capacity int, nodes ...string) *api.Instance {
	device := c.device("cam-"+digest, capacity, nodes...)
	device.Spec.Shared, device.Spec.CDIName = true, "akri.sh/cam="+digest
	return apitest.Put(c.server, apitest.Instances, device)
}

// allocate plays the scheduler. The pod is on the node, and its ResourceClaim has the same name.
func (c *cluster) allocate(name, node, slot string) {
	pod := apitest.Put(c.server, apitest.Pods, &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{NodeName: node}})
	claim := &pool.ResourceClaim{ObjectMeta: named(name)}
	claim.Status.Allocation.Devices.Results = []pool.Result{{Request: "device", Driver: api.Driver, Pool: "plant/cam", Slot: slot}}
	claim.Status.Allocation.NodeSelector = c.slices()[0].Spec.NodeSelector
	claim.Status.ReservedFor = []pool.Consumer{{Name: name, UID: pod.UID}}
	apitest.Put(c.server, apitest.ResourceClaims, claim)
}

func (c *cluster) slices() []pool.Slice {
	return apitest.List[pool.Slice](c.server, apitest.ResourceSlices)
}

func (c *cluster) class() *resourcev1.DeviceClass {
	c.Helper()
	c.equal("classes", c.names(apitest.DeviceClasses), className)
	return apitest.Get[resourcev1.DeviceClass](c.server, apitest.DeviceClasses, api.Key{Name: className})
}

func (c *cluster) request(template string) *resourcev1.ExactDeviceRequest {
	c.Helper()
	return get[resourcev1.ResourceClaimTemplate](c, apitest.ResourceClaimTemplates, template).Spec.Spec.Devices.Requests[0].Exactly
}

// reachLabels has the nodes that carry each.
func (c *cluster) reachLabels() map[string][]string {
	labels := map[string][]string{}
	for _, node := range apitest.List[corev1.Node](c.server, apitest.Nodes) {
		for label := range node.Labels {
			if strings.HasPrefix(label, "reach.") {
				labels[label] = append(labels[label], node.Name)
			}
		}
	}
	return labels
}

// expectOffers takes each slot as <name>@<the nodes on which the scheduler could use it>.
func (c *cluster) expectOffers(want string) {
	c.Helper()
	c.pass(settle)
	var offers []string
	for _, slice := range c.slices() {
		var nodes []string
		if term := slice.Spec.NodeSelector.Terms[0]; len(term.Fields) > 0 {
			nodes = term.Fields[0].Values
		} else {
			nodes = c.reachLabels()[term.Labels[0].Key]
		}
		for _, slot := range slice.Spec.Devices {
			offers = append(offers, slot.Name+"@"+strings.Join(nodes, ""))
		}
	}
	slices.Sort(offers)
	c.equal("offers", strings.Join(offers, " "), want)
}

func (c *cluster) expectLabelled(want string) {
	c.Helper()
	c.equal("sets of nodes with a label", slices.SortedFunc(maps.Values(c.reachLabels()), slices.Compare), want)
}

func (c *cluster) expectQuiet() {
	c.Helper()
	c.pass(settle)
	before := c.writes()
	c.pass(2 * time.Minute)
	c.equal("writes while nothing changes", c.writes()-before, 0)
}

func (c *cluster) expectNoDRAObjects() {
	c.Helper()
	c.pass(2 * settle)
	for _, resource := range []string{apitest.DeviceClasses, apitest.ResourceClaimTemplates, apitest.ResourceSlices} {
		c.equal(resource, c.names(resource), "")
	}
	c.expectLabelled("[]")
}

// published starts a controller for a camera that a and b see.
func (c *cluster) published() process {
	c.Helper()
	c.camera("1", 1, "a", "b")
	p := c.start()
	c.expect(api.ConditionPublished, "True Published", "")
	c.expectOffers("1-0@ab")
	return p
}

func TestDRAObjectsAreMadeAndRepaired(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		c.published()
		c.equal("the class in the status", c.config().Status.DeviceClassName, className)
		c.equal("the template's class", c.request("cam").DeviceClassName, className)
		c.equal("owned", metav1.IsControlledBy(&c.slices()[0], c.class()), true)
		c.editConfig(func(config *api.Configuration) { config.Status.ResourceName = "akri.sh/cam" })
		c.pass(settle)
		c.equal("the extended resource", *c.class().Spec.ExtendedResourceName, "akri.sh/cam")
		c.expectQuiet()

		selector := c.class().Spec.Selectors[0].CEL.Expression
		apitest.Edit(c.server, apitest.DeviceClasses, api.Key{Name: className}, func(class *resourcev1.DeviceClass) { class.Spec.Selectors = nil })
		edit(c, apitest.ResourceClaimTemplates, "cam", func(template *resourcev1.ResourceClaimTemplate) {
			template.Spec.Spec.Devices.Requests[0].Exactly.Count = 2
		})
		c.server.Delete(apitest.ResourceSlices, api.Key{Name: c.slices()[0].Name})
		c.setNode("a", corev1.ConditionTrue) // It loses its label.
		c.expectOffers("1-0@ab")
		c.equal("the selector", c.class().Spec.Selectors[0].CEL.Expression, selector)
		c.equal("the template's count", c.request("cam").Count, 1)

		c.server.Delete(apitest.DeviceClasses, api.Key{Name: className})
		c.server.Delete(apitest.ResourceClaimTemplates, key("cam"))
		c.pass(settle)
		c.equal("the template's class", c.request("cam").DeviceClassName, c.class().Name)
		c.expect(api.ConditionPublished, "True Published", "")
		c.equal("warnings", c.events("DRAUnavailable")+c.events("NotPublished"), 0)
	})
}

func TestDRAObjectsAreRemoved(t *testing.T) {
	for name, end := range map[string]func(*cluster, process){
		"switched back": func(c *cluster, _ process) {
			c.allocateBy(api.AllocationDevicePlugin)
			c.expect(api.ConditionPublished, "", "")
			c.equal("the class in the status", c.config().Status.DeviceClassName, "")
		},
		"deleted": func(c *cluster, _ process) { c.server.Delete(apitest.Configurations, key("cam")) },
		"deleted with the controller down": func(c *cluster, p process) {
			p.stop()
			c.server.Delete(apitest.Configurations, key("cam"))
			c.server.Delete(apitest.Instances, key("cam-1"))
			c.start()
		},
		"after a failed first list": func(c *cluster, p process) {
			c.server.Delete(apitest.Instances, key("cam-1")) // No label is left that could give the hint.
			c.pass(settle)
			p.stop()
			c.allocateBy(api.AllocationDevicePlugin)
			undo := c.server.Fail(draRequests, http.StatusInternalServerError)
			c.start()
			undo()
		},
		"after a refusal and a restart": func(c *cluster, p process) {
			undo := c.server.Fail(apitest.Match{Verb: "delete", Resource: apitest.ResourceClaimTemplates}, http.StatusForbidden)
			c.allocateBy(api.AllocationDevicePlugin)
			c.pass(settle)
			c.equal("warnings", c.events("CleanupRefused"), 1)
			p.stop()
			undo()
			c.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, plainDRA(), func(c *cluster) {
				end(c, c.published())
				c.expectNoDRAObjects()
				c.expectQuiet()
			})
		})
	}
}

func TestAnUninstallRemovesClassesAndLabels(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		c.uninstall(c.published())
		c.equal("classes", c.names(apitest.DeviceClasses), "")
		c.expectLabelled("[]")
		c.expect(api.ConditionPublished, "Unknown Uninstalled", "")
		c.equal("the class in the status", c.config().Status.DeviceClassName, "")
	})
}

func TestPublishedOutlastsANewLeaderAndAnOutage(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		c.published().stop()
		before := c.writes()
		claimLists := apitest.Match{Verb: "list", Resource: apitest.ResourceClaims}
		c.server.Intercept(claimLists, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			time.Sleep(time.Second) // A slow list, on the simulated clock.
			next.ServeHTTP(w, r)
		})
		c.start()
		c.pass(settle)
		c.equal("writes of a new leader", c.writes()-before, 0)

		undo := c.server.Fail(draRequests, http.StatusServiceUnavailable)
		c.server.EndWatches(apitest.ResourceSlices)
		c.pass(settle)
		undo()
		c.pass(2 * settle)
		c.equal("writes around an outage", c.writes()-before, 0)
	})
}

func TestAServerThatDropsTheExtendedResourceNameCausesNoWriteLoop(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		classWrites := apitest.Match{Verb: "write", Resource: apitest.DeviceClasses}
		c.server.Intercept(classWrites, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			var class resourcev1.DeviceClass
			_ = json.NewDecoder(r.Body).Decode(&class) // The server refuses an empty one.
			class.Spec.ExtendedResourceName = nil
			body, _ := json.Marshal(class)
			r.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, r)
		})
		c.editConfig(func(config *api.Configuration) { config.Status.ResourceName = "akri.sh/cam" })
		p := c.published()
		c.equal("has the name", c.class().Spec.ExtendedResourceName != nil, false)
		c.expectQuiet()
		p.stop()
		c.start()
		c.expectQuiet()
		c.equal("writes of the class, one for each leader", c.server.Count(classWrites), 2)
	})
}

func TestAClusterThatCannotDoDRAHaltsNothingElse(t *testing.T) {
	forbid := func(match apitest.Match) func(*apitest.Server) func() {
		return func(s *apitest.Server) func() { return s.Fail(match, http.StatusForbidden) }
	}
	for name, test := range map[string]struct {
		harm          func(*apitest.Server) (undo func())
		reason, words string
		clearsWithin  time.Duration
	}{
		"old":          {(*apitest.Server).WithoutDRA, "DRAUnavailable", "Kubernetes 1.34", time.Minute},
		"no rights":    {forbid(draRequests), "DRAUnavailable", "forbidden", settle},
		"no claims":    {forbid(apitest.Match{Resource: apitest.ResourceClaims}), "DRAUnavailable", "resourceclaims", settle},
		"no new class": {forbid(apitest.Match{Verb: "create", Resource: apitest.DeviceClasses}), "NotPublished", "DeviceClass", settle},
		"no new slice": {forbid(apitest.Match{Verb: "create", Resource: apitest.ResourceSlices}), "NotPublished", "ResourceSlice", settle},
		"no labels":    {forbid(apitest.Match{Verb: "patch", Resource: apitest.Nodes}), "NotPublished", "label Node", settle},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, plainDRA(), func(c *cluster) {
				undo := test.harm(c.server)
				c.camera("1", 1, "a", "b")
				c.start()
				c.expect(api.ConditionPublished, "False "+test.reason, test.words)
				c.expect(api.ConditionReady, "False "+test.reason, test.words)

				c.putOther(withPods(), false, "a")
				c.pass(2 * time.Minute)
				c.equal("brokers of a device plugin's Configuration", c.names(apitest.Pods), "door-9-pod")
				if name != "no labels" {
					c.equal("changes of labels that no slice names", c.count("patch", apitest.Nodes), 0)
				}
				undo()
				c.pass(test.clearsWithin)
				c.expect(api.ConditionPublished, "True Published", "")
				c.expectOffers("1-0@ab")
			})
		})
	}
}

// putOther adds the Configuration door, with the device door-9.
func (c *cluster) putOther(spec api.ConfigurationSpec, shared bool, nodes ...string) {
	spec.DiscoveryHandler.Name = "external"
	door := &api.Configuration{TypeMeta: typeOf(api.KindConfiguration), ObjectMeta: named("door"), Spec: spec}
	apitest.Put(c.server, apitest.Configurations, door)
	apitest.Put(c.server, apitest.Instances, &api.Instance{
		TypeMeta: typeOf(api.KindInstance), ObjectMeta: named("door-9"),
		Spec: api.InstanceSpec{ConfigurationName: "door", CDIName: "akri.sh/door=9", Capacity: 1, Shared: shared, Nodes: nodes},
	})
}

func TestNothingOfDRAIsWatchedWithoutAConfigurationThatUsesIt(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		upgrade := c.server.WithoutDRA()
		c.camera("1", 1, "a", "b")
		c.start().stop()
		upgrade()
		c.start()
		c.pass(10 * time.Minute)
		c.equal("requests, one list for each leader", c.server.Count(draRequests), 2)
		c.expect(api.ConditionPublished, "", "")
	})
}

func TestAClusterThatWasUpgradedMeanwhileIsNotCalledOld(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		upgrade := c.server.WithoutDRA()
		c.start()
		upgrade()
		c.allocateBy(api.AllocationDRA)
		c.expect(api.ConditionPublished, "True Published", "")
		c.equal("warnings", c.events("DRAUnavailable"), 0)
	})
}

func TestSharedPoolsFollowTheNodesThatSeeEachDevice(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		c.published()
		c.putOther(plainDRA(), true, "b", "a")
		c.camera("2", 2, "c")
		c.device("cam-local", 1, "a")
		c.device("cam-nameless", 1, "a", "c")
		c.expectOffers("1-0@ab 2-0@c 2-1@c 9-0@ab")
		c.expectLabelled("[[a b]]")
		c.equal("patches of Nodes", c.count("patch", apitest.Nodes), 2)

		c.camera("1", 1, "a", "b", "c")
		c.expectOffers("1-0@abc 2-0@c 2-1@c 9-0@ab")
		c.expectLabelled("[[a b] [a b c]]")
		c.server.Delete(apitest.Configurations, key("door"))
		c.expectOffers("1-0@abc 2-0@c 2-1@c")
		c.expectLabelled("[[a b c]]")
		c.equal("patches of Nodes", c.count("patch", apitest.Nodes), 2+3+2)
		c.expectQuiet()

		c.report("c", api.ReasonDRAUnavailable)
		c.expectOffers("1-0@ab")
		c.report("c", api.ReasonDevicesFound)
		c.expectOffers("1-0@abc 2-0@c 2-1@c")
	})
}

func TestALabelStaysWhileAnAllocationNamesIt(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		c.published()
		c.allocate("app", "a", "1-0")
		c.camera("1", 1, "a")
		c.expectOffers("1-0@a")
		c.expectLabelled("[[a b]]")
		c.server.Delete(apitest.ResourceClaims, key("app"))
		c.pass(settle)
		c.expectLabelled("[]")
	})
}

func TestDevicePluginHoldersLowerTheFreeSlots(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		c.camera("1", 3, "a", "b")
		c.claim("a", "plant/earlier")
		c.start()
		c.expectOffers("1-0@ab 1-1@ab")

		writes := c.count("write", apitest.ResourceSlices)
		c.allocate("app", "b", "1-1")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) {
			i.Spec.DeviceUsage["cam-1-1"] = api.Usage("b", "cam-1-1")
			i.Status.Holders = append(i.Status.Holders, api.Holder{Slot: "cam-1-1", Node: "b", ResourceClaim: claimOf("app")})
		})
		c.expectOffers("1-0@ab 1-1@ab")
		c.equal("writes for a DRA holder", c.count("write", apitest.ResourceSlices)-writes, 0)

		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Spec.Capacity = 2 })
		c.expectOffers("1-1@ab") // The held slot keeps its name.
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) {
			i.Status.Holders = i.Status.Holders[1:]
			delete(i.Spec.DeviceUsage, "cam-1-0")
		})
		c.expectOffers("1-0@ab 1-1@ab")
	})
}

func claimOf(pod string) api.ResourceClaimReference {
	return api.ResourceClaimReference{Namespace: "plant", Name: pod, UID: "claim"}
}

func TestASlotOnALostNodeIsReplacedUnlessItIsHeld(t *testing.T) {
	for policy, want := range map[api.NodeLossPolicy]string{api.Release: "1-0@b 1-1@b", api.Hold: "1-0@ab"} {
		t.Run(string(policy), func(t *testing.T) {
			simulate(t, throughDRA(api.ConfigurationSpec{NodeLoss: api.NodeLoss{Policy: policy, GraceSeconds: 60}}), func(c *cluster) {
				c.published()
				c.allocate("app", "a", "1-0")
				apitest.Edit(c.server, apitest.Nodes, api.Key{Name: "a"}, func(n *corev1.Node) { n.Status.Conditions = nil })
				c.pass(50 * time.Second)
				c.expectOffers("1-0@ab")
				c.pass(10 * time.Second)
				c.expectOffers(want)
				reads := c.count("get", apitest.Pods)
				c.expectQuiet()
				c.equal("further reads of the pod", c.count("get", apitest.Pods)-reads, 0)
				if policy == api.Hold {
					return
				}
				c.allocate("successor", "b", "1-1")
				c.expectOffers("1-0@b 1-1@b")
				c.server.Delete(apitest.ResourceClaims, key("app"))
				c.expectOffers("1-1@b")
			})
		})
	}
}

func TestASlotThatAnUnreadyNodeHoldsIsNotOfferedOnceItsResourceClaimIsGone(t *testing.T) {
	simulate(t, throughDRA(api.ConfigurationSpec{NodeLoss: api.NodeLoss{Policy: api.Hold}}), func(c *cluster) {
		c.published()
		c.camera("2", 1, "a", "b")
		c.allocate("app", "a", "1-0")
		c.claim("a", "plant/app")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Holders[0].ResourceClaim = claimOf("app") })
		apitest.Edit(c.server, apitest.Nodes, api.Key{Name: "a"}, func(n *corev1.Node) { n.Status.Conditions = nil })
		c.expectOffers("1-0@ab 2-0@ab")
		c.server.Delete(apitest.ResourceClaims, key("app")) // Its pod was deleted by force.
		c.expectOffers("2-0@ab")
		c.setNode("a", corev1.ConditionTrue) // Its agent is about to free the slot.
		c.expectOffers("1-0@ab 2-0@ab")
	})
}

func TestAllowedNamespacesGateTheSharedPool(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.allocateBy(api.AllocationDRA)
		c.camera("1", 2, "a", "b")
		stranger := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "x", Name: "app"}, Status: running()}
		apitest.Put(c.server, apitest.Pods, stranger)
		c.claim("a", "x/app")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Holders[0].ResourceClaim = claimOf("app") })
		c.start()
		c.expect(api.ConditionRestricted, "False PolicyMissing", "")
		c.expectOffers("")

		remove := c.installPolicy()
		c.pass(time.Minute)
		c.expect(api.ConditionRestricted, "False EarlierPods", "pod x/app requests "+className)
		c.expectOffers("1-0@ab 1-1@ab")

		writes := c.count("write", apitest.ResourceSlices)
		c.editConfig(func(config *api.Configuration) { config.Spec.AllowedNamespaces = []string{"lab", "x"} })
		c.expect(api.ConditionRestricted, "True InForce", "")
		c.equal("writes for an edit of the list", c.count("write", apitest.ResourceSlices)-writes, 0)
		remove()
		c.pass(2 * time.Minute)
		c.expectOffers("")
	})
}

func TestARestrictedPoolFollowsItsDevicesThroughABadEdit(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.allocateBy(api.AllocationDRA)
		remove := c.installPolicy()
		c.camera("1", 1, "a", "b")
		c.start()
		c.expect(api.ConditionRestricted, "True InForce", "")
		c.expectOffers("1-0@ab")

		c.editConfig(func(config *api.Configuration) { config.Spec.ContainerPath = "relative" })
		c.expect(api.ConditionReady, "False InvalidConfiguration", "spec.containerPath")
		c.server.Delete(apitest.Instances, key("cam-1"))
		c.expectOffers("")
		c.camera("2", 1, "b", "c")
		c.expectOffers("2-0@bc")
		remove()
		c.pass(2 * time.Minute)
		c.expectOffers("")
	})
}

func TestAVerdictFromBeforeASwitchOpensNoPool(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.allocateBy(api.AllocationDRA)
		c.installPolicy()
		c.camera("1", 1, "a", "b")
		c.start()
		c.expect(api.ConditionRestricted, "True InForce", "")
		c.editConfig(func(config *api.Configuration) {
			config.Spec.Allocation, config.Spec.AllowedNamespaces = api.AllocationDevicePlugin, nil
		})
		c.expectNoDRAObjects()

		c.server.Fail(apitest.Match{Verb: "patch", Resource: accounts}, http.StatusForbidden)
		c.editConfig(func(config *api.Configuration) {
			config.Spec.Allocation, config.Spec.AllowedNamespaces = api.AllocationDRA, []string{"lab"}
		})
		c.expectOffers("")
	})
}

func (c *cluster) expectClaimInPlace(spec corev1.PodSpec) {
	c.Helper()
	resources := spec.Containers[0].Resources
	c.equal("limits", len(resources.Limits)+len(resources.Requests), 0)
	c.equal("the container's claim", resources.Claims[0].Name, spec.ResourceClaims[0].Name)
	request := c.request(*spec.ResourceClaims[0].ResourceClaimTemplateName)
	c.equal("the count", request.Count, 1)
	c.equal("the selector", request.Selectors[0].CEL.Expression, `device.attributes["akri.sh"].instance == "cam-1"`)
}

func TestBrokerPodsGetAResourceClaim(t *testing.T) {
	// Earlier releases gave this hash, and another would restart every broker at an upgrade.
	const devicePluginHash = "8fd1cde6c2810b5c"
	simulate(t, withPods(), func(c *cluster) {
		c.device("cam-1", 1, "a")
		c.start()
		c.equal("hash", c.pod("cam-1-pod").Annotations[hashAnnotation], devicePluginHash)
		c.allocateBy(api.AllocationDRA)
		c.pass(settle)
		c.expectClaimInPlace(c.pod("cam-1-pod").Spec)
		c.setPod("cam-1-pod", running())
		c.expectQuiet()

		c.allocateBy(api.AllocationDevicePlugin)
		c.expectNoDRAObjects()
		c.equal("hash", c.pod("cam-1-pod").Annotations[hashAnnotation], devicePluginHash)
	})
}

func TestBrokerJobsGetAResourceClaim(t *testing.T) {
	simulate(t, throughDRA(withJobs("")), func(c *cluster) {
		c.device("cam-1", 1, "a")
		c.start()
		c.pass(settle)
		c.expectClaimInPlace(get[batchv1.Job](c, jobs, c.names(jobs)).Spec.Template.Spec)
		c.server.Delete(apitest.Instances, key("cam-1"))
		c.pass(settle)
		c.equal("templates", c.names(apitest.ResourceClaimTemplates), "cam")
	})
}

func TestAStrandedHolderOfAResourceClaimIsEvicted(t *testing.T) {
	for name, evictions := range map[string]int{"app-0-stick": 1, "another": 0} {
		t.Run(name, func(t *testing.T) {
			simulate(t, throughDRA(api.ConfigurationSpec{StrandedPods: api.StrandedPods{Evict: true}}), func(c *cluster) {
				c.camera("1", 1, "a", "b")
				pod := c.workload("app-0", true, "cpu", running())
				pod.Spec.Containers[0].Name, pod.Spec.Containers[0].Resources.Claims = "main", []corev1.ResourceClaim{{Name: "stick"}}
				pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "stick", ResourceClaimTemplateName: new("cam")}}
				pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "stick", ResourceClaimName: &name}}
				apitest.Put(c.server, apitest.Pods, pod)
				c.claim("a", "plant/app-0")
				edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Holders[0].ResourceClaim = claimOf("app-0-stick") })
				c.start()
				edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Spec.Nodes = []string{"b"} })
				c.equal("evictions", c.count("create", apitest.Pods), evictions)
			})
		})
	}
}

func TestAUsersTemplateOfTheSameNameIsLeftAlone(t *testing.T) {
	simulate(t, plainDRA(), func(c *cluster) {
		own := apitest.Put(c.server, apitest.ResourceClaimTemplates, &resourcev1.ResourceClaimTemplate{ObjectMeta: named("cam")})
		c.camera("1", 1, "a", "b")
		c.start()
		c.expect(api.ConditionPublished, "False NotPublished", "ResourceClaimTemplate cam")
		c.expectOffers("1-0@ab")
		c.allocateBy(api.AllocationDevicePlugin)
		c.pass(settle)
		c.equal("version", get[resourcev1.ResourceClaimTemplate](c, apitest.ResourceClaimTemplates, "cam").ResourceVersion, own.ResourceVersion)

		c.allocateBy(api.AllocationDRA)
		c.expect(api.ConditionPublished, "False NotPublished", "already exists")
		c.server.Delete(apitest.ResourceClaimTemplates, key("cam"))
		c.expect(api.ConditionPublished, "True Published", "")
	})
}
