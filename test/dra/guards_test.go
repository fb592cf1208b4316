//go:build e2e

package dra

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// claimNamed makes a ResourceClaim for one device of a class, and returns what gives it to a pod.
func claimNamed(s *lab.Scenario, name string, request resourcev1.ExactDeviceRequest) func(*corev1.PodSpec) {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "device", Exactly: &request}}
	_, err := s.Kube.ResourceV1().ResourceClaims(s.Namespace).Create(s.Context(), claim, metav1.CreateOptions{})
	s.Must(err)
	return func(spec *corev1.PodSpec) {
		spec.ResourceClaims = []corev1.PodResourceClaim{{Name: name, ResourceClaimName: &name}}
		spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: name}}
	}
}

func tenants(t *testing.T) {
	s := cluster.Parallel(t)
	friend, stranger := s.InNewNamespace(), s.InNewNamespace()
	class := api.DeviceClassName(ownKey(s))
	device := resourcev1.ExactDeviceRequest{DeviceClassName: class}
	stranger.CreatePod("early", nil, claimNamed(stranger, "early", device))

	s.Configure(s.Namespace, 1, lab.Echo("stick"), lab.WithDRA, func(spec *api.ConfigurationSpec) {
		spec.AllowedNamespaces = []string{friend.Namespace}
	})
	refusal := "does not list " + stranger.Namespace
	waitTurnedDown(stranger, "early", refusal)
	stranger.CreatePod("implicit", lab.Requests{"deviceclass.resource.kubernetes.io/" + class: 1})
	waitTurnedDown(stranger, "implicit", refusal)
	friend.RunPod("allowed", nil, claimNamed(friend, "allowed", device))
	s.Instances().Wait(s.Instances().WaitCount(1)[0].Name, "to be held by the friend alone", func(i *api.Instance) bool {
		return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod == friend.Namespace+"/allowed"
	})
}

func noBypass(t *testing.T) {
	s := cluster.Parallel(t)
	class := api.DeviceClassName(ownKey(s))
	s.Configure(s.Namespace, 1, lab.Echo("stick"), lab.WithDRA)
	named := claimNamed(s, "named", resourcev1.ExactDeviceRequest{DeviceClassName: class})
	s.RunPod("first", nil, named)
	s.CreatePod("second", nil, named)
	waitTurnedDown(s, "second", "another pod has this ResourceClaim")

	s.Run("kubectl", "label", "namespace", s.Namespace, "resource.kubernetes.io/admin-access=true")
	s.CreatePod("admin", nil, claimNamed(s, "admin", resourcev1.ExactDeviceRequest{DeviceClassName: class, AdminAccess: new(true)}))
	waitTurnedDown(s, "admin", "admin access would bypass")

	s.DeletePod("first")
	s.WaitRunning("second")
	waitHolders(s, "second")
	expectDevice(s, "second")
}

// as returns a client that passes for one of Petiole's accounts on a node.
func as(s *lab.Scenario, account, node string) kubernetes.Interface {
	config := rest.CopyConfig(s.Config)
	config.Impersonate = rest.ImpersonationConfig{
		UserName: "system:serviceaccount:" + lab.AgentNamespace + ":" + account,
		Extra:    map[string][]string{"authentication.kubernetes.io/node-name": {node}},
	}
	client, err := kubernetes.NewForConfig(config)
	s.Must(err)
	return client
}

func agentsPolicy(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, lab.Echo("stick"), lab.WithDRA)
	own, dryRun := s.WaitSlots(localPool(s), 1)[0], []string{metav1.DryRunAll}
	expect := func(what string, err error, refusal string) {
		t.Helper()
		if refusal == "" && err != nil || refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)) {
			t.Errorf("%s: got %v, want %q", what, err, refusal)
		}
	}
	create := func(account, name string, change func(*resourcev1.ResourceSliceSpec)) error {
		slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *own.Spec.DeepCopy()}
		change(&slice.Spec)
		_, err := as(s, account, lab.Node1).ResourceV1().ResourceSlices().Create(s.Context(), slice, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	const agent, controller, notOwn, misnamed = lab.AgentName, "petiole-controller", "only its own node's", "named after its node"
	same := func(*resourcev1.ResourceSliceSpec) {}
	expect("its own", create(agent, "x.node1", same), "")
	expect("another node's name", create(agent, "x.node2", same), misnamed)
	expect("the shared pool", create(agent, "x.node1", func(spec *resourcev1.ResourceSliceSpec) { spec.Pool.Name = sharedPool(s) }), misnamed)
	expect("another node", create(agent, "x.node1", func(spec *resourcev1.ResourceSliceSpec) { spec.NodeName = new(lab.Node2) }), notOwn)
	expect("another driver", create(agent, "x.node1", func(spec *resourcev1.ResourceSliceSpec) { spec.Driver = "gpu.example.com" }), notOwn)
	expect("all nodes", create(agent, "x.node1", func(spec *resourcev1.ResourceSliceSpec) { spec.NodeName, spec.AllNodes = nil, new(true) }), notOwn)
	expect("a deletion by another node",
		as(s, agent, lab.Node2).ResourceV1().ResourceSlices().Delete(s.Context(), own.Name, metav1.DeleteOptions{DryRun: dryRun}), notOwn)
	expect("a node's slice by the controller", create(controller, "x", same), "only the ResourceSlices of shared devices")

	patchNode := func(patch string) error {
		_, err := as(s, controller, lab.Node1).CoreV1().Nodes().Patch(s.Context(), lab.Node1, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun})
		return err
	}
	expect("its label", patchNode(`{"metadata":{"labels":{"reach.akri.sh/x":"true"}}}`), "")
	expect("another label", patchNode(`{"metadata":{"labels":{"kubernetes.io/os":null}}}`), "only a Node's labels under")
	expect("a cordon", patchNode(`{"spec":{"unschedulable":true}}`), "only a Node's labels under")
}
