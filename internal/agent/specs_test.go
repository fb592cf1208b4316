package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/internal/testkit/runtimetest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// These stand for sticks, since only root can make nodes. No test here opens one.
const (
	null, nullNumbers = "/dev/null", "c1:3"
	zero, zeroNumbers = "/dev/zero", "c1:5"
	full, fullNumbers = "/dev/full", "c1:7"
	anyUser           = " rw 0666 1234"
)

// cdiRig is a node whose Node names a runtime.
type cdiRig struct {
	*rig
	runtime runtimetest.Runtime
	agent   *process
}

func newCDIRig(t *testing.T, version string, devices ...discovery.Device) *cdiRig {
	t.Helper()
	r := &cdiRig{rig: newRig(t)}
	r.cdiDir = t.TempDir()
	r.runtime = runtimetest.Runtime{CDIDir: r.cdiDir, CRIO: strings.HasPrefix(version, "cri-o")}
	apitest.Edit(r.api, apitest.Nodes, api.Key{Name: testNode}, func(n *corev1.Node) { n.Status.NodeInfo.ContainerRuntimeVersion = version })
	r.bus.plug(devices...)
	r.configure("echo", 1, "")
	r.agent = r.start()
	r.waitHealthy(pooled, len(devices))
	return r
}

func named(device discovery.Device) discovery.Device {
	device.Properties = map[string]string{"NODE": device.Nodes[0].Path}
	return device
}

// starts waits until a container starts with these nodes, given as pairs of a path and its description.
func (r *cdiRig) starts(admission kubelettest.Admission, nodes ...string) (container *runtimetest.Container) {
	r.Helper()
	var fault error
	defer func() {
		if fault != nil {
			r.Error(fault)
		}
	}()
	r.eventually("the container to start", func() bool {
		container, fault = r.runtime.Start(admission.Grant)
		for i := 0; fault == nil && i < len(nodes); i += 2 {
			if got := container.Node(nodes[i]); got != nodes[i+1] {
				fault = fmt.Errorf("%s is %q, want %q", nodes[i], got, nodes[i+1])
			}
		}
		return fault == nil
	})
	return container
}

func (r *cdiRig) cannotStart(admission kubelettest.Admission) {
	r.Helper()
	r.eventually("the container to be kept from starting", func() bool { _, err := r.runtime.Start(admission.Grant); return err != nil })
}

// reportRunning is the kubelet's word that a pod's container has started.
func (r *cdiRig) reportRunning(pod string) { r.reportRunningSince(pod, time.Now()) }

func (r *cdiRig) reportRunningSince(pod string, start time.Time) {
	running := &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(start)}
	apitest.Edit(r.api, apitest.Pods, inDefault(pod), func(p *corev1.Pod) {
		p.Status.Message += "."
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: running}}}
	})
}

func (r *cdiRig) waitHolder(what string, holds func(api.Holder) bool) {
	r.Helper()
	r.waitInstance("to have a holder "+what, func(i *api.Instance) bool { return len(i.Status.Holders) == 1 && holds(i.Status.Holders[0]) })
}

func (r *cdiRig) waitInjection(way api.Injection, words string) {
	r.Helper()
	r.waitStatus(string(way)+": "+words, func(s api.AgentReport) bool {
		return s.Runtime.Injection == way && strings.Contains(s.Runtime.Message, words)
	})
}

func TestEachStartGetsTheDeviceAsItIsNow(t *testing.T) {
	for _, version := range []string{"containerd://2.2.10", "cri-o://1.34.0"} {
		t.Run(version, func(t *testing.T) {
			r := newCDIRig(t, version, named(stick("foo0", null)))
			r.runtime.Privileged = true
			r.waitInjection(api.InjectionCDI, "by default")
			web := r.runPod("web", pooled)
			r.starts(web, null, nullNumbers+anyUser)
			r.reportRunning("web")
			r.waitHolder("through CDI", func(h api.Holder) bool { return h.CDI })
			r.waitInjection(api.InjectionCDI, "has started")

			r.bus.plug()
			r.cannotStart(web)
			r.bus.plug(named(stick("foo0", zero)))
			r.waitHolder("that is outdated", func(h api.Holder) bool { return h.Outdated })
			if got := r.starts(web, zero, zeroNumbers+anyUser).Getenv("NODE"); got != zero {
				t.Errorf("NODE is %q after the restart", got)
			}
			r.reportRunningSince("web", time.Now().Add(time.Second)) // A pod's status has whole seconds.
			r.waitHolder("that is up to date", func(h api.Holder) bool { return !h.Outdated })

			r.endPod("web")
			r.eventually("the spec and its marker to go", func() bool {
				specs, _ := os.ReadDir(r.cdiDir)
				markers, _ := os.ReadDir(state.LinkDir(r.linkDir).Markers())
				return len(specs)+len(markers) == 0
			})
		})
	}
}

func TestThePodsOwnVariablesWinWhileTheDevicesAreUnchanged(t *testing.T) {
	r := newCDIRig(t, "containerd://2.2.10", named(stick("foo0", null)))
	container, err := r.runtime.Start(r.runPod("web", pooled).Grant, "NODE=mine")
	r.must(err)
	if got := container.Getenv("NODE"); got != "mine" {
		t.Errorf("NODE is %q", got)
	}
}

func TestSeveralDevicesKeepTheirPathsWhenTheySwapNumbers(t *testing.T) {
	r := newCDIRig(t, "containerd://2.2.10", named(stick("foo0", null)), named(stick("foo1", zero)))
	r.putPod("web", pooled)
	web, err := r.kubelet.Admit(inDefault("web"), pooled, 2)
	r.must(err)
	r.starts(web, null, nullNumbers+anyUser, zero, zeroNumbers+anyUser)
	r.agent.stop()
	r.must(os.Remove(r.stateFile())) // The kubelet's checkpoint still says which IDs went together.
	r.bus.plug(named(stick("foo0", zero)), named(stick("foo1", null)))
	r.start()
	if got := r.starts(web, null, zeroNumbers+anyUser, zero, nullNumbers+anyUser).Getenv("NODE_FBCB99"); got != null {
		t.Errorf("foo0 is said to be at %q", got)
	}
}

// twoResources gives one container each stick through its own resource, and returns their answers in both orders.
func (r *cdiRig) twoResources() (orders []kubelettest.Admission) {
	r.Helper()
	second := pooled + "-" + api.Digest("foo1", testNode, api.DigestBytes)
	r.waitHealthy(own, 1)
	r.waitHealthy(second, 1)
	a := r.runPod("web", own)
	b, err := r.kubelet.Admit(inDefault("web"), second, 1)
	r.must(err)
	return []kubelettest.Admission{{Grant: runtimetest.Merge(a.Grant, b.Grant)}, {Grant: runtimetest.Merge(b.Grant, a.Grant)}}
}

func TestDevicesOfTwoResourcesKeepTheirPathsWhenTheySwapNumbers(t *testing.T) {
	r := newCDIRig(t, "containerd://2.2.10", stick("foo0", null), stick("foo1", zero))
	orders := r.twoResources()
	r.bus.plug(stick("foo0", zero), stick("foo1", null))
	for _, web := range orders {
		r.starts(web, null, zeroNumbers+anyUser, zero, nullNumbers+anyUser)
	}
}

func TestDevicesOfTwoResourcesThatWantOnePathCanBothBeOpened(t *testing.T) {
	first, second := stick("foo0", null), stick("foo1", zero)
	first.Nodes[0].ContainerPath, second.Nodes[0].ContainerPath = "/dev/stick", "/dev/stick"
	r := newCDIRig(t, "containerd://2.2.10", first, second)
	want := []string{nullNumbers + anyUser, zeroNumbers + anyUser}
	if api.Digest("foo1", testNode, api.DigestBytes) < "fbcb99" {
		slices.Reverse(want)
	}
	for _, web := range r.twoResources() {
		r.starts(web, "/dev/stick", want[0], "/dev/stick1", want[1])
	}
}

func TestARuntimeWithoutCDIGetsTheWholeDevice(t *testing.T) {
	for version, words := range map[string]string{
		"containerd://2.2.10": "enable_cdi", "containerd://1.7.27": "turned off", "containerd://1.6.20~ds1": "from 1.7", "docker://28.2.2": "only with containerd",
	} {
		t.Run(version, func(t *testing.T) {
			r := newCDIRig(t, version, stick("foo0", null))
			r.runtime.CDIDir = ""
			web := r.runPod("web", pooled)
			r.starts(web, null, nullNumbers+" rw")
			r.reportRunning("web")
			r.waitInjection(api.InjectionDeviceNodes, words)
			r.bus.plug()
			r.cannotStart(web)
			r.bus.plug(stick("foo0", zero))
			r.starts(web, null, zeroNumbers+" rw")
			if strings.HasPrefix(version, "docker") != (web.CDIDevices == nil) {
				t.Errorf("the answer names %v", web.CDIDevices)
			}
		})
	}
}

func TestWithoutTheCDIDirectoryNoAnswerNamesASpec(t *testing.T) {
	r := newCDIRig(t, "cri-o://1.34.0", stick("foo0", null))
	r.agent.stop()
	r.must(os.Remove(r.cdiDir))
	r.start()
	r.waitInjection(api.InjectionDeviceNodes, r.cdiDir)
	r.waitHealthy(pooled, 1)
	web := r.runPod("web", pooled)
	r.starts(web, null, nullNumbers+" rw")
	r.bus.plug()
	r.cannotStart(web) // CRI-O would skip a link that is missing.
}

func TestWithTheAgentDownAStaleSpecOpensNoOtherDevice(t *testing.T) {
	for _, version := range []string{"containerd://2.2.10", "cri-o://1.34.0"} {
		t.Run(version, func(t *testing.T) {
			device, host := stick("foo0", null), t.TempDir()
			byID := filepath.Join(host, "by-id")
			device.Nodes[0].StablePath, device.Attachment = byID, filepath.Join(host, "005")
			if err := errors.Join(os.Symlink(null, byID), os.WriteFile(device.Attachment, nil, 0o600)); err != nil {
				t.Fatal(err)
			}
			r := newCDIRig(t, version, device)
			web := r.runPod("web", pooled)
			r.agent.stop()
			r.starts(web, null, nullNumbers+anyUser)

			r.must(errors.Join(os.Remove(byID), os.Symlink(zero, byID)))
			r.starts(web, null, nullNumbers+" -- 0666 1234")
			r.must(os.Remove(device.Attachment))
			r.cannotStart(web)
			r.runtime.Privileged = true
			r.cannotStart(web)
		})
	}
}

func TestAContainerStartsWithThePartsThatItsDeviceHasNow(t *testing.T) {
	device := stick("foo0", null)
	device.Nodes = append(device.Nodes, discovery.Node{Role: "optional", Path: full, Permissions: "r"})
	r := newCDIRig(t, "containerd://2.2.10", device)
	web := r.runPod("web", pooled)
	r.starts(web, null, nullNumbers+anyUser, full, fullNumbers+" r- 0666 1234")

	device = stick("foo0", null)
	device.Nodes = append(device.Nodes, discovery.Node{Role: "new", Path: zero, Permissions: "rw"})
	r.bus.plug(device)
	r.starts(web, null, nullNumbers+anyUser, full, "", zero, zeroNumbers+anyUser)
}

func TestAnUnpluggedMountKeepsItsContainerFromStarting(t *testing.T) {
	device := discovery.Device{ID: "foo0", Mounts: []discovery.Mount{{HostPath: null, ContainerPath: "/input"}}}
	r := newCDIRig(t, "containerd://1.6.20", device)
	r.runtime.CDIDir = ""
	web := r.runPod("web", pooled)
	if source, _ := filepath.EvalSymlinks(r.starts(web).Mounts[0].Source); source != null || strings.HasPrefix(web.Mounts[0].HostPath, "/dev/") {
		t.Errorf("%s leads to %q", web.Mounts[0].HostPath, source)
	}
	r.bus.plug()
	r.cannotStart(web)
	r.bus.plug(device)
	r.starts(web)
}

func TestSpecsAreBackAfterARebootWithoutTheAPIServer(t *testing.T) {
	for name, harm := range map[string]func(*kubelettest.Kubelet){"": func(*kubelettest.Kubelet) {}, "or a checkpoint": (*kubelettest.Kubelet).BreakCheckpoint} {
		t.Run(name, func(t *testing.T) {
			r := newCDIRig(t, "containerd://2.2.10", stick("foo0", null))
			web := r.runPod("web", pooled)
			r.agent.stop()
			for _, dir := range []string{r.cdiDir, r.linkDir} {
				r.must(errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)))
			}
			harm(r.kubelet)
			r.bus.plug(stick("foo0", zero))
			r.start(func(o *Options) { o.Early = true })
			r.starts(web, zero, zeroNumbers+anyUser)
		})
	}
}
