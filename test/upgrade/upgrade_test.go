//go:build e2e

// Package upgrade replaces the last release with this checkout, under running pods.
package upgrade

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainBare(m, &cluster)) }

func TestPodsOfTheLastReleaseKeepTheirDevices(t *testing.T) {
	s := cluster.Bare(t)
	s.InstallReleased()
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

	s.Install()
	s.WaitRollout()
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
