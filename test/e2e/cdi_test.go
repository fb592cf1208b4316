//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func waitInjection(s *lab.Scenario, way api.Injection, words string) {
	s.AgentStatuses().Wait(s.Node, "to say "+string(way)+": "+words, func(a *api.AgentStatus) bool {
		return a.Status.Runtime.Injection == way && strings.Contains(a.Status.Runtime.Message, words)
	})
}

// opening is a script that opens a node for reading and then for writing, and prints how each went.
func opening(path string) string {
	return "for way in '<' '>>'; do (eval true $way" + path + " && echo opened) 2>&1 | sed 's/.*: //'; done | xargs"
}

func TestAUserWhoIsNotRootAndANodeOfMode0600(t *testing.T) {
	s := cluster.Parallel(t)
	loop := s.NewLoop().Plug()
	s.Must(os.Chmod(loop.Path(), 0o600))
	handler := lab.Udev(loop.Rule())
	handler.DiscoveryDetails += "\npermissions: r"
	pooled, instances := offer(s, 1, 2, handler)
	s.RunPod("user", lab.Requests{pooled: 1}, lab.AsUser())
	s.RunPod("root", lab.Requests{pooled: 1}, func(spec *corev1.PodSpec) { spec.Containers[0].SecurityContext = nil })

	s.Expect("root", opening(loop.Path()), "opened Operation not permitted")
	if s.HasCDI() {
		s.Expect("user", "id -u; "+opening(loop.Path()), "1234\nopened Operation not permitted")
		waitInjection(s, api.InjectionCDI, "has started")
	} else {
		s.Expect("user", opening(loop.Path()), "Permission denied Permission denied")
		waitInjection(s, api.InjectionDeviceNodes, "from 1.7")
	}
	s.Instances().Wait(instances[0].Name, "to say how its holders got it", func(i *api.Instance) bool {
		h := i.Status.Holders
		return len(h) == 2 && h[0].CDI == s.HasCDI() && h[1].CDI == s.HasCDI()
	})
	if info, err := os.Stat(loop.Path()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the host's node is now %v, %v", info, err)
	}
}

func TestWithCDITurnedOffAPodStillGetsItsDevice(t *testing.T) {
	s := cluster.Disruptive(t)
	loop := s.NewLoop().Plug()
	pooled, _ := offer(s, 1, 2, lab.Udev(loop.Rule()))
	s.RunPod("before", lab.Requests{pooled: 1})
	s.TurnOffCDI()
	restarted := s.Restart("before")
	s.RunPod("after", lab.Requests{pooled: 1})
	restarted()
	for _, pod := range []string{"before", "after"} {
		s.Expect(pod, "test ! -e /.petiole && echo $UDEV_DEVNODE && "+opening(loop.Path()), loop.Path()+"\nopened opened")
	}
	waitInjection(s, api.InjectionDeviceNodes, "")
}
