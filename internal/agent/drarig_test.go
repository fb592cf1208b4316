package agent

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	drav1 "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/internal/testkit/runtimetest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

const (
	localPool, sharedPool = "default/echo/node-a", "default/echo"
	firstSlot, secondSlot = "fbcb99-0", "fbcb99-1"
	cameraSlot            = "8120fe-0"
)

var (
	sliceWrites = apitest.Match{Verb: "write", Resource: apitest.ResourceSlices}
	claimReads  = apitest.Match{Verb: "get", Resource: apitest.ResourceClaims}
)

// draRig is a node with CDI and one stick. The test plays the scheduler, and the kubelet's calls to the driver.
type draRig struct {
	*cdiRig
	driver *kubelettest.Driver
}

// newDRARig has a Configuration of capacity 1 that uses DRA, and no agent yet.
func newDRARig(t *testing.T) *draRig {
	t.Helper()
	r := withDRA(newRig(t))
	r.bus.plug(stick("foo0", null))
	r.configure("echo", 1, "")
	r.allocateBy(api.AllocationDRA)
	return r
}

func withDRA(node *rig) *draRig {
	r := &draRig{cdiRig: &cdiRig{rig: node}}
	r.cdiDir = r.TempDir()
	r.runtime = runtimetest.Runtime{CDIDir: r.cdiDir}
	r.setRuntime("containerd://2.2.10")
	r.must(os.Mkdir(r.kubelet.RegistryDir(), 0o700))
	return r
}

func (r *draRig) setRuntime(version string) {
	apitest.Edit(r.api, apitest.Nodes, api.Key{Name: r.node}, func(n *corev1.Node) { n.Status.NodeInfo.ContainerRuntimeVersion = version })
}

func (r *draRig) editEcho(change func(*api.ConfigurationSpec)) {
	apitest.Edit(r.api, apitest.Configurations, inDefault("echo"), func(c *api.Configuration) { change(&c.Spec) })
}

func (r *draRig) allocateBy(allocation api.Allocation) {
	r.editEcho(func(spec *api.ConfigurationSpec) { spec.Allocation = allocation })
}

// find connects to the driver's socket, once there is one that answers.
func (r *draRig) find() {
	r.Helper()
	var driver *kubelettest.Driver
	r.eventually("the driver's socket", func() bool {
		driver, _ = r.kubelet.FindDriver(r.Context())
		return driver != nil
	})
	r.Cleanup(func() { _ = driver.Close() })
	if driver.Name != api.Driver {
		r.Fatalf("the driver is called %q", driver.Name)
	}
	r.driver = driver
}

func (r *draRig) register() {
	r.Helper()
	r.find()
	r.must(r.driver.Notify(r.Context(), ""))
}

// launch starts an agent, and registers its driver.
func (r *draRig) launch(tune ...func(*Options)) {
	r.Helper()
	r.agent = r.start(tune...)
	r.register()
}

// serve waits until the stick is published.
func (r *draRig) serve(tune ...func(*Options)) {
	r.Helper()
	r.launch(tune...)
	r.waitSlots(firstSlot)
	r.waitReason(api.ReasonDevicesFound, "")
}

func (r *draRig) slices() []pool.Slice {
	return apitest.List[pool.Slice](r.api, apitest.ResourceSlices)
}

func (r *draRig) waitSlots(want ...string) {
	r.Helper()
	r.eventually(fmt.Sprint("the slots ", want), func() bool {
		var names []string
		for _, slice := range r.slices() {
			for _, slot := range slice.Spec.Devices {
				names = append(names, slot.Name)
			}
		}
		return slices.Equal(names, want)
	})
}

func (r *draRig) wipeSlices() {
	for _, slice := range r.slices() {
		r.api.Delete(apitest.ResourceSlices, api.Key{Name: slice.Name})
	}
}

func (r *draRig) waitReason(reason api.Reason, words string) {
	r.Helper()
	r.waitStatus(string(reason)+": "+words, func(report api.AgentReport) bool {
		return slices.ContainsFunc(report.Configurations, func(c api.ConfigurationReport) bool {
			return c.Name == "echo" && c.Reason == reason && strings.Contains(c.Message, words)
		})
	})
}

// schedule binds a pod to the node, with a ResourceClaim of the same name that it owns.
func (r *draRig) schedule(name, poolName, slot string) *drav1.Claim {
	pod := apitest.Put(r.api, apitest.Pods, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: uuid.NewUUID()},
		Spec: corev1.PodSpec{
			NodeName: r.node, ResourceClaims: []corev1.PodResourceClaim{{Name: "stick", ResourceClaimName: &name}},
			Containers: []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "stick"}}}}},
		},
	})
	claim := &pool.ResourceClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: name, UID: uuid.NewUUID(),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: name, UID: pod.UID}},
	}}
	claim.Status.Allocation.Devices.Results = []pool.Result{{Request: "device", Driver: api.Driver, Pool: poolName, Slot: slot}}
	claim.Status.ReservedFor = []pool.Consumer{{Name: name, UID: pod.UID}}
	apitest.Put(r.api, apitest.ResourceClaims, claim)
	return &drav1.Claim{Namespace: "default", Name: name, Uid: string(claim.UID)}
}

// deletePod takes its ResourceClaim with it, and does not tell the driver.
func (r *draRig) deletePod(name string) {
	r.api.Delete(apitest.Pods, inDefault(name))
	r.api.Delete(apitest.ResourceClaims, inDefault(name))
}

func (r *draRig) prepare(claim *drav1.Claim) kubelettest.Admission {
	r.Helper()
	names, err := r.driver.Prepare(r.Context(), claim)
	r.must(err)
	if len(names) != 1 {
		r.Fatalf("the answer has the CDI devices %q", names)
	}
	return kubelettest.Admission{Grant: deviceplugin.Grant{CDIDevices: names}}
}

func (r *draRig) refuses(claim *drav1.Claim, words string) {
	r.Helper()
	_, err := r.driver.Prepare(r.Context(), claim)
	if err == nil || !strings.Contains(err.Error(), words) {
		r.Fatalf("Prepare gave %v, want %q", err, words)
	}
}

// prepareMeanwhile returns once the driver has read the ResourceClaim.
func (r *draRig) prepareMeanwhile(claim *drav1.Claim) <-chan error {
	r.Helper()
	outcome := make(chan error, 1)
	go func() {
		_, err := r.driver.Prepare(r.Context(), claim)
		outcome <- err
	}()
	r.eventually("the ResourceClaim to be read", func() bool {
		return r.api.Count(apitest.Match{Verb: "get", Resource: apitest.ResourceClaims, Name: claim.GetName()}) > 0
	})
	return outcome
}

func (r *draRig) waitHeldBy(pod string) {
	r.Helper()
	r.waitHolder("named "+pod, func(h api.Holder) bool { return h.Pod == "default/"+pod && h.ResourceClaim.Name == pod })
}

func (r *draRig) waitFree() {
	r.Helper()
	r.waitInstance("to be free", func(i *api.Instance) bool { return len(i.Status.Holders) == 0 })
	r.eventually("the specs to go", func() bool {
		specs, _ := os.ReadDir(r.cdiDir)
		return len(specs) == 0
	})
}

// reboot loses what is in /run.
func (r *draRig) reboot() {
	r.agent.stop()
	for _, dir := range []string{r.cdiDir, r.linkDir} {
		r.must(os.RemoveAll(dir))
		r.must(os.Mkdir(dir, 0o700))
	}
}

// idle lets the agent probe the API server so many times. It needs fastProbe.
func (r *draRig) idle(probes int) {
	r.Helper()
	reads := apitest.Match{Verb: "list", Resource: apitest.Configurations}
	until := r.api.Count(reads) + probes
	r.eventually("the probes", func() bool { return r.api.Count(reads) >= until })
}
