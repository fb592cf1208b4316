//go:build e2e

package devices

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	reads    = "head -n 1 /dev/stick 2>&1 | sed 's/.*: //'"
	owner    = "stat -c %u:%g:%a /dev/stick"
	noDevice = "No such file or directory"
)

// readsNumber is a script that makes a device file of its own, and reads through it.
func readsNumber(minor int) string {
	return fmt.Sprintf("rm -f /dev/own; mknod /dev/own b 7 %d && head -n 1 /dev/own 2>&1 | sed 's/.*: //'", minor)
}

// asUsual gives a pod the capabilities that a runtime grants by default, MKNOD among them.
func asUsual(spec *corev1.PodSpec) { spec.Containers[0].SecurityContext = nil }

func waitReplug(s *lab.Scenario, instance, what string, check func(api.Holder) bool) {
	s.Instances().Wait(instance, what, func(i *api.Instance) bool { return len(i.Status.Holders) == 1 && check(i.Status.Holders[0]) })
}

func waitFollowed(s *lab.Scenario, instance string, count int32) {
	waitReplug(s, instance, fmt.Sprint("to be followed after re-plug ", count), func(h api.Holder) bool {
		return h.Replug == api.Replug{Count: count, Result: api.ReplugFollowed} && !h.Outdated
	})
}

func waitCounted(s *lab.Scenario, result string) {
	s.Eventually("a re-plug to be counted as "+result, func() error {
		if count, err := s.Metric("petiole_replugs_total", `result="`+result+`"`); count < 1 {
			return fmt.Errorf("there are %v (%w)", count, err)
		}
		return nil
	})
}

func TestARunningPodGetsItsDeviceBackUnderAnotherNumber(t *testing.T) {
	s := cluster.Parallel(t)
	first, second, other := s.NewLoop(), s.NewLoop(), s.NewLoop()
	stick, bystander := s.NewDisk("stick").Plug(first), s.NewDisk("bystander").Plug(other)
	s.Configure(s.Namespace, 1, stick.Handler(), at("/dev/stick"))
	s.Configure(s.Namespace+"-b", 1, bystander.Handler(), at("/dev/bystander"))
	s.WaitAllocatable("akri.sh/"+s.Namespace+"-b", 1)
	hold(s, "holder", s.Namespace, s.AsAnyUser(), func(spec *corev1.PodSpec) {
		limits := spec.Containers[0].Resources.Limits
		limits[corev1.ResourceName("akri.sh/"+s.Namespace+"-b")] = limits[corev1.ResourceName("akri.sh/"+s.Namespace)]
		spec.Containers = append(spec.Containers, lab.Container("without", "trap 'exit 0' TERM; sleep inf & wait", nil))
	})
	pod := s.WaitRunning("holder")
	before, err := s.Exec("holder", owner)
	s.Must(err)
	s.Expect("holder", reads, "stick")

	// It comes back under another number, then under the same one, and then under its first.
	for round, as := range []lab.Loop{second, second, first} {
		stick.Unplug()
		s.Await("holder", reads, noDevice)
		stick.Plug(as)
		s.Await("holder", reads, "stick")
		s.Expect("holder", owner, before)
		s.Eventually("the Instance to count it", func() error {
			counts, err := s.Kubectl("get", "instances", "--output=jsonpath={..replug.count} {..replug.result} {..outdated}")
			if want := fmt.Sprint(round+1, " Followed"); counts != want {
				return fmt.Errorf("it has %q, want %q (%w)", counts, want, err)
			}
			return nil
		})
	}
	s.Expect("holder", "head -n 1 /dev/bystander </dev/null", "bystander")
	if listed, err := s.Kubectl("exec", "holder", "-c", "without", "--", "ls", "/dev"); err != nil || strings.Contains(listed, "stick") {
		t.Errorf("the pod's other container has %q, %v", listed, err)
	}
	s.WaitEvent(corev1.EventTypeNormal, "holder", "can open it again")
	waitCounted(s, "followed")
	s.Undisturbed(pod)

	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	s.Restart("holder")()
	s.Eventually("the agent to be told that the first container has ended", func() error {
		result, err := s.Command("exec", s.Node, "cat", "/run/petiole/.replug/results/"+id+".json")
		if !strings.Contains(result, `"ended":true`) {
			return fmt.Errorf("its result is %q (%w)", result, err)
		}
		return nil
	})
}

func TestNeitherPodReachesTheOthersDeviceAfterASwap(t *testing.T) {
	s := cluster.Parallel(t)
	loops := []lab.Loop{s.NewLoop(), s.NewLoop()}
	names := []string{s.Namespace + "-a", s.Namespace + "-b"}
	var disks []*lab.Disk
	var minors []int
	for i, name := range names {
		disks, minors = append(disks, s.NewDisk(name).Plug(loops[i])), append(minors, loops[i].Minor())
		s.Configure(name, 1, disks[i].Handler(), at("/dev/stick"))
		hold(s, name, name, asUsual)
		s.Expect(name, readsNumber(minors[i]), name)
	}
	disks[0].Unplug()
	disks[1].Unplug()
	disks[1].Plug(loops[0])
	s.Await(names[1], reads, names[1])
	s.Expect(names[0], readsNumber(minors[0]), forbidden)
	disks[0].Plug(loops[1])
	for i, name := range names {
		s.Await(name, reads, name)
		s.Expect(name, readsNumber(minors[i]), forbidden)
	}
}

func TestWhatAContainerPutsAtThePathLeadsNowhere(t *testing.T) {
	s := cluster.Parallel(t)
	loops := []lab.Loop{s.NewLoop(), s.NewLoop()}
	stick := s.NewDisk("stick").Plug(loops[0])
	s.Configure(s.Namespace, 1, stick.Handler(), at("/dev/in/stick"))
	volume := t.TempDir()
	s.Must(os.WriteFile(volume+"/stick", []byte("precious\n"), 0o600))
	instance := hold(s, "holder", s.Namespace, asUsual, func(spec *corev1.PodSpec) {
		spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: volume}}}}
		spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "v", MountPath: "/volume"}}
	})
	for round, trap := range []struct {
		script   string
		followed bool
	}{
		{"mkfifo /dev/in/stick", true},
		{"ln -s /volume/stick /dev/in/stick; ln -s /volume/stick /dev/in/.petiole-new", true},
		{"mkdir -p /dev/in/stick/deep", false},
		{"rmdir /dev/in; ln -s /volume /dev/in", false},
		{"true", true},
	} {
		stick.Unplug()
		s.Instances().Wait(instance, "to be absent", func(i *api.Instance) bool { return i.Status.Presence == api.Absent })
		s.Expect("holder", "rm -rf /dev/in; mkdir /dev/in; "+trap.script, "")
		stick.Plug(loops[(round+1)%2])
		if trap.followed {
			waitFollowed(s, instance, int32(round+1))
			s.Expect("holder", "head -n 1 /dev/in/stick", "stick")
		} else {
			waitReplug(s, instance, "to say why it failed", func(h api.Holder) bool {
				return h.Replug.Count == int32(round+1) && h.Replug.Result == api.ReplugFailed && h.Outdated && !h.Replug.Exposed &&
					strings.Contains(h.Replug.Message, "/dev/in")
			})
		}
		s.Expect("holder", "ls -A /volume; stat -c %a /volume/stick; cat /volume/stick", "stick\n600\nprecious")
	}
	s.WaitEvent(corev1.EventTypeWarning, "holder", "must restart", "/dev/in")
}

func TestARestartOfEitherProgramLosesNothing(t *testing.T) {
	s := cluster.Disruptive(t)
	first, second := s.NewLoop(), s.NewLoop()
	stick, stranger := s.NewDisk("stick").Plug(first), s.NewDisk("stranger")
	firstMinor := first.Minor()
	s.Configure(s.Namespace, 1, stick.Handler(), at("/dev/stick"))
	instance := hold(s, "holder", s.Namespace, asUsual)
	pod := s.WaitRunning("holder")
	before, err := s.Exec("holder", "chown 12:34 /dev/stick && chmod 640 /dev/stick && "+owner)
	s.Must(err)

	// The number goes at the unplug, even with no agent to say so.
	s.StopAgent()
	stick.Unplug()
	s.Await("holder", reads, noDevice)
	stranger.Plug(first)
	s.Expect("holder", readsNumber(firstMinor), forbidden)

	startReplug := s.StopReplug()
	stick.Plug(second)
	s.StartAgent()
	startReplug()
	s.Await("holder", reads, "stick")
	s.Expect("holder", owner, before)
	s.Expect("holder", readsNumber(firstMinor), forbidden)
	waitFollowed(s, instance, 1)
	s.Undisturbed(pod)
}

func TestAPodThatWasDeletedByForceStillLosesTheNumber(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop()
	stick, stranger := s.NewDisk("stick").Plug(loop), s.NewDisk("stranger")
	s.Configure(s.Namespace, 1, stick.Handler(), at("/dev/stick"))
	// The kubelet waits for the hook, and so the container outlives its pod.
	instance := hold(s, "holder", s.Namespace, asUsual, func(spec *corev1.PodSpec) {
		spec.TerminationGracePeriodSeconds = new(int64(120))
		waitForDone := &corev1.ExecAction{Command: []string{"sh", "-c", "until [ -e /done ]; do sleep 0.1; done"}}
		spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: waitForDone}}
	})
	_, id, _ := strings.Cut(s.WaitRunning("holder").Status.ContainerStatuses[0].ContainerID, "://")
	inContainer := func(name, script string) (string, error) {
		return s.Command("exec", s.Node, "ctr", "-n", "k8s.io", "tasks", "exec", "--exec-id", name, id, "sh", "-c", script)
	}
	t.Cleanup(func() { _, _ = inContainer("done", "touch /done") }) // The command may die with its container.
	minor := loop.Minor()
	s.Run("kubectl", "-n", s.Namespace, "delete", "pod", "holder", "--wait=false")
	s.WaitEvent(corev1.EventTypeNormal, "holder", "Stopping container")
	s.Run("kubectl", "-n", s.Namespace, "delete", "pod", "holder", "--force", "--grace-period=0")
	s.Instances().Wait(instance, "to be free", func(i *api.Instance) bool { return len(i.Status.Holders) == 0 })
	stick.Unplug()
	stranger.Plug(loop)
	if got, err := inContainer("read", readsNumber(minor)); got != forbidden {
		t.Errorf("it reads %q, %v", got, err)
	}
}
