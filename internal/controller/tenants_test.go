package controller

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/tenants"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

const accounts = "serviceaccounts"

func accountKey() api.Key { return api.Key{Namespace: "petiole-system", Name: tenancy.Name} }

func (c *cluster) annotations() map[string]string {
	return apitest.Get[corev1.ServiceAccount](c.server, accounts, accountKey()).Annotations
}

func (c *cluster) rules() tenancy.Rules { return tenancy.Read(c.annotations()) }

func (c *cluster) putAccount() {
	apitest.Put(c.server, accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: accountKey().Namespace, Name: accountKey().Name}})
}

// answerProbes plays the admission policy, whose real answers test/tenants checks.
func (c *cluster) answerProbes(hash func() string) (remove func()) {
	match := apitest.Match{Verb: "patch", Resource: accounts}
	return c.server.Intercept(match, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if requests := c.server.Requests(match); !bytes.Contains(requests[len(requests)-1].Body, []byte(`/probe":""`)) {
			next.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusUnprocessableEntity)
		_ = json.NewEncoder(w).Encode(metav1.Status{
			TypeMeta: metav1.TypeMeta{Kind: "Status"}, Status: metav1.StatusFailure, Message: strings.TrimSpace("denied request: in force: " + hash()),
		})
	})
}

func (c *cluster) storedHash() string { return c.annotations()[tenancy.HashAnnotation] }

func (c *cluster) installPolicy() (remove func()) {
	c.putAccount()
	return c.answerProbes(c.storedHash)
}

func (c *cluster) editConfig(change func(*api.Configuration)) {
	c.Helper()
	edit(c, apitest.Configurations, "cam", change)
}

// restrict simulates a Configuration that has its resource name, and allows the namespace lab.
func restrict(t *testing.T, test func(c *cluster)) {
	t.Helper()
	simulate(t, api.ConfigurationSpec{AllowedNamespaces: []string{"lab"}}, func(c *cluster) {
		c.editConfig(func(config *api.Configuration) { config.Status.ResourceName = "akri.sh/cam" })
		test(c)
	})
}

func TestListIsInForceOnlyOnceThePolicyHasIt(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.start()
		c.expect(api.ConditionReady, "False PolicyMissing", "tenant-policy.yaml")
		c.putAccount()
		c.pass(5 * time.Second)
		c.equal("rules", c.rules(), "map[akri.sh/cam:plant/cam lab]")
		c.expect(api.ConditionRestricted, "False PolicyMissing", "")
		remove := c.answerProbes(func() string { return "older" })
		c.pass(15 * time.Second)
		c.expect(api.ConditionRestricted, "False PolicyMissing", "")
		remove()
		remove = c.answerProbes(c.storedHash)
		c.expect(api.ConditionRestricted, "True InForce", "")
		c.equal("warnings", c.events("PolicyMissing"), 1)

		c.putAccount() // Somebody wipes the rules.
		c.pass(tenants.PolicyRecheck)
		c.equal("rules", c.rules(), "map[akri.sh/cam:plant/cam lab]")
		remove()
		c.pass(tenants.PolicyRecheck)
		c.expect(api.ConditionRestricted, "False PolicyMissing", "")

		c.editConfig(func(config *api.Configuration) { config.Spec.AllowedNamespaces = nil })
		c.expect(api.ConditionRestricted, "", "")
		c.equal("annotations", c.annotations(), "map[]")
		requests := c.count("", accounts)
		c.pass(time.Minute)
		c.equal("requests with nothing restricted", c.count("", accounts), requests)
	})
}

func TestChosenNameHasNoRuleUntilAnAgentAcceptsIt(t *testing.T) {
	simulate(t, api.ConfigurationSpec{ResourceName: "squat.ai/cam", AllowedNamespaces: []string{"lab"}}, func(c *cluster) {
		c.installPolicy()
		c.start()
		c.pass(5 * time.Second)
		c.expect(api.ConditionRestricted, "Unknown Pending", "no agent has given")
		c.equal("rules", len(c.rules()), 0)
		c.editConfig(func(config *api.Configuration) { config.Status.ResourceName = "squat.ai/cam" })
		c.expect(api.ConditionRestricted, "True InForce", "")
	})
}

func TestRefusedRulesHaltNothingElse(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.installPolicy()
		undo := c.server.Fail(apitest.Match{Resource: accounts}, http.StatusForbidden)
		c.editConfig(func(config *api.Configuration) { config.Spec.BrokerSpec = withPods().BrokerSpec })
		c.device("cam-1", 1, "a")
		c.start()
		c.expect(api.ConditionRestricted, "False RulesNotWritten", "forbidden")
		c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
		undo()
		c.expect(api.ConditionRestricted, "True InForce", "")
	})
}

// requestFrom makes a pod that wants a device. One that is pending has not been admitted by a kubelet.
func (c *cluster) requestFrom(namespace string, phase corev1.PodPhase) {
	limits := corev1.ResourceList{"akri.sh/cam-0a1b2c": resource.MustParse("1")}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"}, Status: corev1.PodStatus{Phase: phase},
		Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: limits}}}},
	}
	if phase != corev1.PodPending {
		pod.Status.StartTime = new(metav1.Now())
	}
	apitest.Put(c.server, apitest.Pods, pod)
}

func TestAListIsNotInForceUntilWaitingStrangersAreStopped(t *testing.T) {
	restrict(t, func(c *cluster) {
		state := func(namespace string) string {
			status := apitest.Get[corev1.Pod](c.server, apitest.Pods, api.Key{Namespace: namespace, Name: "app"}).Status
			return string(status.Phase) + status.Reason
		}
		c.installPolicy()
		c.requestFrom("lab", corev1.PodPending)
		c.requestFrom("x", corev1.PodPending)
		undo := c.server.Fail(apitest.Match{Verb: "patch", Resource: apitest.Pods}, http.StatusForbidden)
		c.start()
		c.expect(api.ConditionRestricted, "False WaitingPods", "pod x/app waits")
		undo()
		c.pass(tenants.PolicyRecheck)
		c.expect(api.ConditionRestricted, "True InForce", "")
		c.equal("the stranger", state("x"), "FailedNamespaceNotAllowed")
		c.equal("the tenant", state("lab"), "Pending")

		c.requestFrom("y", corev1.PodRunning)
		c.editConfig(func(config *api.Configuration) { config.Spec.AllowedNamespaces = []string{"lab", "z"} })
		c.expect(api.ConditionRestricted, "False WaitingPods", "pod y/app runs without")
		c.server.Delete(apitest.Pods, api.Key{Namespace: "y", Name: "app"})
		c.pass(tenants.PolicyRecheck)
		c.expect(api.ConditionRestricted, "True InForce", "")
	})
}

func TestEarlierPodsAreNamedAndLeftAlone(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.installPolicy()
		for namespace, phase := range map[string]corev1.PodPhase{"lab": "Running", "plant": "Running", "done": "Succeeded", "x": "Running", "y": "Running"} {
			c.requestFrom(namespace, phase)
		}
		c.device("cam-1", 2, "a")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Holders = []api.Holder{{Pod: "x/app"}, {Pod: "y/app"}} })
		apitest.Put(c.server, apitest.Pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "none", Name: "app"}, Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"akri.sh/cam": {}}}}},
		}})
		c.start()
		c.expect(api.ConditionRestricted, "False EarlierPods", "pod x/app requests akri.sh/cam-0a1b2c and was admitted before the list was in force, like up to 1 more")
		c.server.Delete(apitest.Pods, api.Key{Namespace: "x", Name: "app"})
		c.expect(api.ConditionRestricted, "False EarlierPods", "pod y/app")
		c.editConfig(func(config *api.Configuration) { config.Spec.AllowedNamespaces = []string{"lab", "y"} })
		c.expect(api.ConditionRestricted, "True InForce", "")
		c.equal("deletions", c.count("delete", apitest.Pods), 0)
	})
}

func TestRuleOutlastsItsConfigurationAndItsLeader(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.installPolicy()
		p := c.start()
		c.expect(api.ConditionRestricted, "True InForce", "")
		c.pass(5 * time.Second)
		p.stop()
		writes := c.count("patch", apitest.Configurations)
		c.start()
		c.pass(5 * time.Second)
		c.equal("status writes by the next leader", c.count("patch", apitest.Configurations), writes)

		c.server.PutJSON(apitest.Configurations, `{"metadata":{"namespace":"plant","name":"cam"},"spec":{"capacity":"many"}}`)
		c.pass(tenants.LingerFor + time.Minute)
		c.equal("rules while it is unreadable", len(c.rules()), 1)
		c.server.Delete(apitest.Configurations, key("cam"))
		c.pass(tenants.LingerFor - time.Minute)
		c.equal("rules after deletion", len(c.rules()), 1)
		c.pass(2 * time.Minute)
		c.equal("rules in the end", len(c.rules()), 0)
	})
}

func TestConfigurationOutsideTheNamespacesGetsOnlyAReason(t *testing.T) {
	spec := withServices(withPods())
	spec.AllowedNamespaces = []string{"lab"}
	simulate(t, spec, func(c *cluster) {
		c.installPolicy()
		c.device("cam-1", 1, "a")
		p := c.startWith(time.Hour, "other", "plant")
		c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
		p.stop()
		c.startWith(time.Hour, "other")
		c.expect(api.ConditionReady, "False NamespaceNotServed", "plant is not in Petiole's --namespaces (other)")
		c.pass(time.Minute)
		c.equal("pods and Services", c.names(apitest.Pods)+c.names(services), "")
		c.equal("conditions", len(c.config().Status.Conditions), 2)
		c.equal("Events", c.events("NamespaceNotServed"), 1)
	})
}
