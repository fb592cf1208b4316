//go:build e2e

package devices

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestChosenNames(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	resource := "squat.ai/" + s.Namespace
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()), at("/dev/chosen"), func(spec *api.ConfigurationSpec) {
		spec.ResourceName, spec.PerDeviceResources = resource, new(false)
	})
	s.WaitAllocatable(resource, 1)
	hold(s, "holder", s.Namespace)
	s.Expect("holder", `true </dev/chosen && test ! -e `+loop.Path()+` && echo $UDEV_DEVNODE`, "/dev/chosen")

	// Both nodes see the loop device, and the selector has only the first.
	if instance := s.Instances().WaitCount(1)[0]; !slices.Equal(instance.Spec.Nodes, []string{s.Node}) || instance.Status.ResourceName != "" {
		t.Errorf("the Instance is %+v", instance)
	}
	for name, want := range map[string][]string{lab.Node1: {resource}, lab.Node2: nil} {
		if got := ownResources(s.On(name)); !slices.Equal(got, want) {
			t.Errorf("%s has the resources %q, want %q", name, got, want)
		}
	}
	s.Configurations().Patch(s.Namespace, `{"spec":{"nodeSelector":null}}`)
	s.On(lab.Node2).WaitAllocatable(resource, 1)
}

func TestTwoConfigurationsOnOneDeviceAreWarned(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	byRule, byPath := s.Namespace+"-rule", s.Namespace+"-path"
	s.Configure(byRule, 1, lab.Udev(loop.Rule()))
	s.Configure(byPath, 1, api.DiscoveryHandler{Name: "path", DiscoveryDetails: "paths: [" + loop.Path() + "]"})
	for name, other := range map[string]string{byRule: byPath, byPath: byRule} {
		s.WaitEvent(corev1.EventTypeWarning, name, other, loop.Path())
		waitReport(s, name, "to warn", func(r api.ConfigurationReport) bool {
			return len(r.Warnings) == 1 && strings.Contains(r.Warnings[0], other)
		})
	}
	s.Configurations().Delete(byPath)
	waitReport(s, byRule, "to drop the warning", func(r api.ConfigurationReport) bool { return len(r.Warnings) == 0 })
}

func TestTheNearestMissReachesAgentStatus(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()+`, ATTR{size}=="4096"`))
	waitReport(s, s.Namespace, "to name the term and the real value", func(r api.ConfigurationReport) bool {
		return r.Reason == api.ReasonNothingMatched && strings.HasPrefix(r.Message, loop.Path()+` fails ATTR{size}=="4096" of udevRules[0]: it is "0"`)
	})
}

func TestPathsWithAMount(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	directory := filepath.Join(lab.FixtureRoot, s.Namespace)
	s.Must(os.MkdirAll(s.Path(s.Node, directory), 0o755))
	s.Cleanup(func() error { return os.RemoveAll(s.Path(s.Node, directory)) })
	s.Must(os.WriteFile(s.Path(s.Node, directory+"/calibration"), []byte("42"), 0o644))
	s.Configure(s.Namespace, 1, api.DiscoveryHandler{Name: "path", DiscoveryDetails: fmt.Sprintf(`
groups:
- paths:
  - {path: %s, containerPath: /dev/sensor, permissions: r}
  - {path: %s, containerPath: /etc/sensor, type: Mount, readOnly: true}
  - {path: /dev/not-plugged-in, optional: true}
`, loop.Path(), directory)})
	hold(s, "holder", s.Namespace)
	s.Expect("holder", `true </dev/sensor && echo $DEVICE_PATH && cat /etc/sensor/calibration`, "/dev/sensor\n42")
	s.Expect("holder", `(true >/dev/sensor) 2>&1 | grep -o 'not permitted'`, "not permitted")
	s.Expect("holder", `touch /etc/sensor/new 2>&1 | grep -o Read-only`, "Read-only")
}

func TestTunIsSharedAsADevice(t *testing.T) {
	const tun = "/dev/net/tun"
	s := cluster.Parallel(t)
	before, err := os.Stat(tun)
	s.Must(err)
	s.Configure(s.Namespace, 100, api.DiscoveryHandler{Name: "udev", DiscoveryDetails: "udevRules: ['KERNEL==\"tun\"']\npermissions: rw"})
	resource := "akri.sh/" + s.Namespace
	s.WaitAllocatable(resource, 100)
	for _, name := range []string{"first", "second"} {
		pod := s.RunPod(name, lab.Requests{resource: 1}, s.AsAnyUser())
		s.Expect(name, "true <>"+tun+" && ! grep "+tun+" /proc/mounts && echo opened", "opened")

		// Some versions of runc let every container open tun, so only the spec shows what was granted.
		var container struct {
			Spec struct {
				Linux struct {
					Resources struct{ Devices []cgroupRule }
				}
			}
		}
		id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
		s.Must(json.Unmarshal([]byte(s.Run("exec", s.Node, "ctr", "-n", "k8s.io", "containers", "info", id)), &container))
		if rules := container.Spec.Linux.Resources.Devices; !slices.Contains(rules, cgroupRule{true, "c", 10, 200, "rw"}) {
			t.Errorf("the container's device rules are %+v", rules)
		}
	}
	if after, err := os.Stat(tun); err != nil || after.Mode() != before.Mode() {
		t.Errorf("the host's node went from %v to %v, %v", before, after, err)
	}
}

type cgroupRule struct {
	Allow        bool
	Type         string
	Major, Minor int
	Access       string
}
