//go:build e2e

// Package upgrade replaces the last release with this checkout, under running pods.
package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// released is the commit of the last release.
const released = "f5a1f8a"

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainBare(m, &cluster)) }

// install rolls out the manifests and the image of a checkout.
func install(s *lab.Scenario, checkout string) {
	s.Run("load", filepath.Join(checkout, "dist", "image.tar"))
	s.Run("kubectl", "apply", "-k", filepath.Join(checkout, "deploy"))
	// Both images have one name, so the manifests alone may not replace the pods.
	s.Run("kubectl", "-n", lab.AgentNamespace, "rollout", "restart", "daemonset,deployment")
	s.Run("kubectl", "-n", lab.AgentNamespace, "rollout", "status", "daemonset,deployment", "--timeout=3m")
}

func buildReleased(t *testing.T, root string) string {
	checkout := t.TempDir()
	command := exec.CommandContext(t.Context(), "bash", "-eo", "pipefail", "-c", `git archive "$0" | tar -xC "$1"; make -C "$1" image VERSION=0.0.0-g"$0"`, released, checkout)
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("building %s, which needs a clone with its history: %v\n%s", released, err, output)
	}
	return checkout
}

func TestPodsOfTheLastReleaseKeepTheirDevices(t *testing.T) {
	old := buildReleased(t, cluster.Root)
	s := cluster.Bare(t)
	install(s, old)
	s = s.InNewNamespace()
	stick, flashed := s.NewLoop().Plug(), s.NewLoop().Plug()
	s.Configure("stick", 2, lab.Udev(stick.Rule()), func(spec *api.ConfigurationSpec) { spec.ContainerPath = "/dev/stick" })
	s.Configure("flashed", 1, lab.Udev(flashed.Rule()))
	pods := []*corev1.Pod{
		s.RunPod("holder", lab.Requests{"akri.sh/stick": 1}),
		s.RunPod("flasher", nil, func(spec *corev1.PodSpec) {
			spec.InitContainers = []corev1.Container{lab.Container("flash", "true", lab.Requests{"akri.sh/flashed": 1})}
		}),
	}
	var before []*api.Instance
	for _, instance := range s.Instances().WaitCount(2) {
		before = append(before, s.Instances().Wait(instance.Name, "to be held", func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == 1 }))
	}

	install(s, s.Root)
	s.Undisturbed(pods...)
	for _, was := range before {
		now := s.Instances().Wait(was.Name, "to be written by the new agent, and name its holder", func(i *api.Instance) bool {
			return i.Status.Mode != "" && len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod != ""
		})
		if now.UID != was.UID || !reflect.DeepEqual(now.Spec, was.Spec) || now.Status.Identity != was.Status.Identity {
			t.Errorf("%+v became %+v", was, now)
		}
	}
	if aside, _ := filepath.Glob(s.Path(s.Node, lab.StateFile+".aside*")); len(aside) > 0 {
		t.Errorf("the state file was set aside as %v", aside)
	}

	s.Restart("holder")()
	s.Expect("holder", "true </dev/stick && echo opened", "opened")
	s.RunPod("newcomer", lab.Requests{"akri.sh/stick": 1}, s.AsAnyUser())
	s.Expect("newcomer", "true </dev/stick && echo opened", "opened")
	s.CreatePod("third", lab.Requests{"akri.sh/stick": 1})
	s.WaitUnschedulable("third", "akri.sh/stick")
	s.DeletePod("holder")
	s.WaitRunning("third")
}
