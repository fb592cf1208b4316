//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	allowed = ""
	// byRBAC is in a refusal that comes before the admission policy.
	byRBAC = "cannot"
)

// asAgent returns a client with a token of the agent's account, bound to pod unless that is nil.
func asAgent(s *lab.Scenario, pod *corev1.Pod) dynamic.Interface {
	request := &authenticationv1.TokenRequest{}
	if pod != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	token, err := s.Kube.CoreV1().ServiceAccounts(lab.AgentNamespace).CreateToken(s.Context(), lab.AgentName, request, metav1.CreateOptions{})
	s.Must(err)
	config := rest.CopyConfig(s.Config)
	config.BearerToken = token.Status.Token
	client, err := dynamic.NewForConfig(config)
	s.Must(err)
	return client
}

// dryRun passes through authorization and admission, and changes nothing.
func dryRun() []string { return []string{metav1.DryRunAll} }

// expect checks that a write was allowed, or refused with a message that has the given words.
func expect(t *testing.T, what string, err error, refusal string) {
	t.Helper()
	switch {
	case refusal == allowed && err != nil:
		t.Errorf("%s: refused: %v", what, err)
	case refusal != allowed && (err == nil || !strings.Contains(err.Error(), refusal)):
		t.Errorf("%s: got %v, want a refusal with %q", what, err, refusal)
	}
}

// It has node2 to itself only so that the agent's pod, and with it the token, stays.
func TestOneNodesTokenAgainstAnother(t *testing.T) {
	s := cluster.Disruptive(t)
	own, other := s.Node, lab.Node1
	_, instances := offer(s.On(other), 1, 1, lab.Echo("only"))
	agent, unbound := asAgent(s, s.AgentPod()), asAgent(s, nil)
	nodes := corev1.SchemeGroupVersion.WithResource("nodes")
	patch := func(client dynamic.ResourceInterface, name, patch string, subresource ...string) error {
		_, err := client.Patch(s.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun()}, subresource...)
		return err
	}
	counts := func(resource string) string {
		return fmt.Sprintf(`{"status":{"capacity":{%q:"3"},"allocatable":{%[1]q:"3"}}}`, resource)
	}

	for _, c := range []struct{ node, patch, refusal string }{
		{own, counts("akri.sh/x"), allowed},
		{own, counts("team.akri.sh/x"), allowed},
		{own, counts("squat.ai/x"), allowed},
		{own, counts("devic.es/x"), allowed},
		{other, counts("akri.sh/x"), "only its own Node"},
		{own, counts("example.com/gpu"), "only under akri.sh"},
		{own, counts("notakri.sh/x"), "only under akri.sh"},
		{own, counts("sub.squat.ai/x"), "only under akri.sh"},
		{own, `{"status":{"allocatable":{"cpu":"99"}}}`, "allocatable only under"},
		{own, `{"status":{"capacity":{"memory":null}}}`, "capacity only under"},
		{own, `{"status":{"addresses":null}}`, "only a Node's capacity"},
		{own, `{"status":{"nodeInfo":{"osImage":"x"}}}`, "only a Node's capacity"},
		{own, `{"metadata":{"labels":{"x":"y"}}}`, "only a Node's capacity"},
	} {
		expect(t, c.node+" "+c.patch, patch(agent.Resource(nodes), c.node, c.patch, "status"), c.refusal)
	}
	// The policy has a budget of work, and a Node keeps the name of every resource that it ever had.
	var many []string
	for i := range 5000 {
		many = append(many, fmt.Sprintf(`"team.akri.sh/device-%d":"1"`, i))
	}
	expect(t, "5,000 resources", patch(agent.Resource(nodes), own,
		fmt.Sprintf(`{"status":{"capacity":{%s},"allocatable":{%[1]s}}}`, strings.Join(many, ",")), "status"), allowed)
	expect(t, "a Node's spec", patch(agent.Resource(nodes), own, `{"spec":{"unschedulable":true}}`), byRBAC)
	expect(t, "a token without a pod", patch(unbound.Resource(nodes), own, counts("akri.sh/x"), "status"), "bound to a pod")

	statuses := agent.Resource(lab.Resource("agentstatuses"))
	for node, refusal := range map[string]string{own: allowed, other: "own node's AgentStatus"} {
		expect(t, "the AgentStatus of "+node, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			status := s.AgentStatuses().Wait(node, "to exist", func(*api.AgentStatus) bool { return true })
			status.Status.Version = "changed"
			_, err := statuses.Update(s.Context(), s.AgentStatuses().Unstructured(status), metav1.UpdateOptions{DryRun: dryRun()})
			return err
		}), refusal)
	}
	stranger := s.AgentStatuses().Unstructured(&api.AgentStatus{ObjectMeta: metav1.ObjectMeta{Name: "node3"}})
	_, err := statuses.Create(s.Context(), stranger, metav1.CreateOptions{DryRun: dryRun()})
	expect(t, "a new AgentStatus of another node", err, "own node's AgentStatus")

	configurations := agent.Resource(lab.Resource("configurations")).Namespace(s.Namespace)
	expect(t, "status.resourceName", patch(configurations, s.Namespace, `{"status":{"resourceName":"a.akri.sh/x"}}`, "status"), allowed)
	expect(t, "status.conditions", patch(configurations, s.Namespace,
		`{"status":{"conditions":[{"type":"Ready","status":"True","reason":"Forged","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`, "status"),
		"only status.resourceName")
	expect(t, "a Configuration's spec", patch(configurations, s.Namespace, `{"spec":{"capacity":9}}`), byRBAC)
	expect(t, "a Configuration's status without a pod", patch(unbound.Resource(lab.Resource("configurations")).Namespace(s.Namespace),
		s.Namespace, `{"status":{"resourceName":"a.akri.sh/x"}}`, "status"), "bound to a pod")

	theirs := agent.Resource(lab.Resource("instances")).Namespace(s.Namespace)
	instances[0].Spec.Capacity = 9
	_, err = theirs.Update(s.Context(), s.Instances().Unstructured(instances[0]), metav1.UpdateOptions{DryRun: dryRun()})
	expect(t, "changing another node's Instance", err, "only the agent's own node")
	expect(t, "deleting another node's Instance", theirs.Delete(s.Context(), instances[0].Name, metav1.DeleteOptions{DryRun: dryRun()}), "another node")

	events := agent.Resource(corev1.SchemeGroupVersion.WithResource("events")).Namespace(s.Namespace)
	for node, refusal := range map[string]string{own: allowed, other: "its own node reports"} {
		_, err := s.Kube.CoreV1().Events(s.Namespace).Create(s.Context(), &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: node}, InvolvedObject: corev1.ObjectReference{Namespace: s.Namespace}, ReportingInstance: node,
		}, metav1.CreateOptions{})
		s.Must(err)
		expect(t, "an Event of "+node, patch(events, node, fmt.Sprintf(`{"count":2,"reportingInstance":%q}`, own)), refusal)
	}

	_, err = agent.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(s.Namespace).List(s.Context(), metav1.ListOptions{})
	expect(t, "listing Secrets", err, byRBAC)
}

// standIn returns the token of an agent pod on a Node without a kubelet, so that no running agent
// fixes the Instances that list it.
func standIn(s *lab.Scenario, node string) dynamic.Interface {
	nodes, pods := s.Kube.CoreV1().Nodes(), s.Kube.CoreV1().Pods(lab.AgentNamespace)
	_, err := nodes.Create(s.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return nodes.Delete(s.Context(), node, metav1.DeleteOptions{}) })
	pod, err := pods.Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "stand-in-"},
		Spec:       corev1.PodSpec{NodeName: node, ServiceAccountName: lab.AgentName, Containers: []corev1.Container{lab.Container("main", "true", nil)}},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return pods.Delete(s.Context(), pod.Name, *metav1.NewDeleteOptions(0)) })
	return asAgent(s, pod)
}

type instanceEdit = func(*api.Instance)

func sees(node string) instanceEdit {
	return func(i *api.Instance) {
		i.Spec.Nodes = append(i.Spec.Nodes, node)
		labelled(api.SeenByLabel(node))(i)
	}
}

func labelled(key string) instanceEdit {
	return func(i *api.Instance) { metav1.SetMetaDataLabel(&i.ObjectMeta, key, "true") }
}

func identified(port string) instanceEdit {
	return func(i *api.Instance) {
		i.Status.Identity.Port = port
		labelled(api.IdentityLabel)(i)
	}
}

func uses(slot, usage string) instanceEdit {
	return func(i *api.Instance) {
		if i.Spec.DeviceUsage == nil {
			i.Spec.DeviceUsage = map[string]string{}
		}
		i.Spec.DeviceUsage[slot] = usage
	}
}

func holds(slot, node string) instanceEdit {
	return func(i *api.Instance) { i.Status.Holders = append(i.Status.Holders, api.Holder{Slot: slot, Node: node}) }
}

func all(edits ...instanceEdit) instanceEdit {
	return func(i *api.Instance) {
		for _, edit := range edits {
			edit(i)
		}
	}
}

type instanceCase struct {
	what string
	// Without before the Instance is created, and without change it is deleted.
	before, change instanceEdit
	refusal        string
}

func instanceCases(own string) []instanceCase {
	other := "other." + own[:10] // It may end in the agent's own name.
	shared := func(i *api.Instance) { i.Spec.Shared = true }
	theirs := all(shared, sees(other), uses("0", other), holds("0", other))
	both := all(theirs, sees(own), uses("1", own), holds("1", own))
	return []instanceCase{
		{"create a local one", nil, all(sees(own), uses("0", own), holds("0", own)), allowed},
		{"create a shared one", nil, all(shared, sees(own), labelled("akri.sh/identity")), allowed},
		{"create one for another node", nil, sees(other), "another node"},
		{"create one for both nodes", nil, all(shared, sees(own), sees(other)), "another node"},
		{"create a local one for no node", nil, all(), "only the agent's own node"},
		{"create a shared one that is held and out of sight", nil, shared, allowed},
		{"create one with another's slot", nil, all(sees(own), uses("0", other)), "another node's slot"},
		{"create one with another's label", nil, all(sees(own), labelled(api.SeenByLabel(other))), "seen-by"},

		{"change its local one", sees(own), all(uses("0", "C:id:"+own), func(i *api.Instance) { i.Status.Presence = api.Absent }), allowed},
		{"label its unlabelled one", func(i *api.Instance) { i.Spec.Nodes = []string{own} }, labelled(api.SeenByLabel(own)), allowed},
		{"add a finalizer", sees(own), func(i *api.Instance) { i.Finalizers = []string{"akri.sh/x"} }, "finalizer"},
		{"join another's local one", sees(other), sees(own), "only the agent's own node"},
		{"share another's local one", sees(other), all(shared, sees(own)), "spec.shared cannot change"},
		{"take another's local one", sees(other), func(i *api.Instance) { i.Spec.Nodes = []string{own} }, "another node"},

		{"join a shared one", theirs, sees(own), allowed},
		{"claim a slot", both, all(uses("2", "C:id:"+own), holds("2", own)), allowed},
		{"claim a blanked slot", all(both, uses("2", "")), uses("2", own), allowed},
		{"leave a shared one", both, func(i *api.Instance) {
			i.Spec.Nodes, i.Status.Holders = i.Spec.Nodes[:1], i.Status.Holders[:1]
			delete(i.Spec.DeviceUsage, "1")
			delete(i.Labels, api.SeenByLabel(own))
		}, allowed},
		{"set capacity and properties", both, func(i *api.Instance) {
			i.Spec.Capacity, i.Spec.BrokerProperties = 9, map[string]string{"A": "b"}
		}, allowed},
		{"take another's slot", both, uses("0", own), "another node's slot"},
		{"free another's slot", both, func(i *api.Instance) { delete(i.Spec.DeviceUsage, "0") }, "another node's slot"},
		{"claim for another", both, uses("2", "C:id:"+other), "another node's slot"},
		{"drop another's holder", both, func(i *api.Instance) { i.Status.Holders = i.Status.Holders[1:] }, "another node's holder"},
		{"repeat another's holder", both, holds("0", other), "another node's holder"},
		{"drop another node", both, func(i *api.Instance) { i.Spec.Nodes = []string{own} }, "another node"},
		{"drop another's label", both, func(i *api.Instance) { delete(i.Labels, api.SeenByLabel(other)) }, "seen-by"},
		{"add some label", both, labelled("x"), "only its own entries"},
		{"annotate", both, func(i *api.Instance) { i.Annotations = map[string]string{"x": "y"} }, "only its own entries"},
		{"unshare", both, func(i *api.Instance) { i.Spec.Shared = false }, "spec.shared cannot change"},
		{"identify one of Akri's", both, identified("a"), allowed},
		{"change the identity", all(both, identified("a")), identified("b"), "status.identity cannot change"},
		{"drop the identity's label", all(both, identified("a")), func(i *api.Instance) { delete(i.Labels, api.IdentityLabel) }, "only its own entries"},

		{"delete its local one", all(sees(own), uses("0", own), holds("0", own)), nil, allowed},
		{"delete a shared one as the last", all(shared, sees(own)), nil, allowed},
		{"delete an empty one", shared, nil, allowed},
		{"delete one that another sees", all(shared, sees(own), sees(other)), nil, "another node"},
		{"delete one in which another has a slot", all(shared, sees(own), uses("0", "C:id:"+other)), nil, "another node's slot"},
	}
}

func TestThePolicyForInstances(t *testing.T) {
	s := cluster.Parallel(t)
	for n, node := range []string{s.Namespace, s.Namespace + "." + strings.Repeat("long-name.", 20) + "example"} {
		client := standIn(s, node).Resource(lab.Resource("instances")).Namespace(s.Namespace)
		for i, c := range instanceCases(node) {
			instance := &api.Instance{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("case-%d-%d", n, i)}}
			if c.before != nil {
				c.before(instance)
				instance = s.Instances().Create(instance)
			}
			var err error
			switch {
			case c.change == nil:
				err = client.Delete(s.Context(), instance.Name, metav1.DeleteOptions{})
			case c.before == nil:
				c.change(instance)
				_, err = client.Create(s.Context(), s.Instances().Unstructured(instance), metav1.CreateOptions{})
			default:
				c.change(instance)
				_, err = client.Update(s.Context(), s.Instances().Unstructured(instance), metav1.UpdateOptions{})
			}
			expect(t, fmt.Sprintf("%s, with a name of %d characters", c.what, len(node)), err, c.refusal)
		}
	}
}
