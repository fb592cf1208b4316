//go:build e2e

// Package dra tests Dynamic Resource Allocation on a lab of three nodes.
package dra

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) {
	// Both are on by default from Kubernetes 1.36. test/cli uses DRA without them.
	if os.Getenv("LAB_K8S") == "" {
		_ = os.Setenv("LAB_FEATURE_GATES", "DRAExtendedResource=true,ResourceHealthStatus=true")
	}
	os.Exit(lab.MainOn(3, m, &cluster))
}

// rig is what the tests that run side by side share.
type rig struct {
	camera string
	// host is node1's, and sample has the devices that can be plugged into it.
	host   *sysfstest.Host
	sample sysfstest.Entries
}

// Most tests share node1. Reboots take turns on node2, and the other faults on node3.
func TestSideBySide(t *testing.T) {
	s := cluster.Serial(t)
	s.NeedDRA()
	r := rig{camera: s.Build("test/mockcamera")}
	r.host, r.sample = s.NewFixture(deviceBehind)
	s.StartController()
	// This one needs two nodes that nothing disturbs.
	t.Run("ManyPodsShareACamera", r.manyPods)

	t.Run("Node2", func(t *testing.T) {
		t.Parallel()
		t.Run("Reboots", reboots)
		t.Run("ARebootWithTheEarlyUnit", earlyUnit)
		t.Run("ALostStateFile", lostState)
	})
	t.Run("Node3", func(t *testing.T) {
		t.Parallel()
		t.Run("AStoppedAgent", stoppedAgent)
		t.Run("ALostNode", r.lostNode)
	})
	t.Run("Sticks", func(t *testing.T) {
		t.Parallel()
		t.Run("AStickByItsSerial", r.stickBySerial)
		t.Run("TwoPortsOfOneUnit", r.twoPorts)
		t.Run("ARePlug", r.replug)
	})
	t.Run("ACameraInTheHall", r.cameraInTheHall)
	t.Run("ObjectsComeAndGo", objects)
	t.Run("ASwitchUnderRunningPods", switching)
	t.Run("ExtendedResources", extendedResources)
	t.Run("Brokers", brokers)
	t.Run("PropertiesExpand", func(t *testing.T) {
		cluster.Parallel(t).CheckExpansion(r.camera, 142, lab.FixtureDev+"/null", lab.WithDRA)
	})
	t.Run("Tenants", tenants)
	t.Run("NoBypass", noBypass)
	t.Run("TheAgentsPolicy", agentsPolicy)
}

// The numbers, as stat prints them, of the harmless devices behind the fixture's files.
const (
	fuseNumbers = "a:e5"
	zeroNumbers = "1:5"
	nullNumbers = "1:3"
)

func deviceBehind(e sysfstest.Entry) (major, minor uint32) {
	switch {
	case e.Device == "sonoff-zigbee": // A container's cgroup lets it open fuse only if it was granted.
		return 10, 229
	case e.Device == "ft2232h" && strings.HasSuffix(e.Devnode, "ttyUSB3"):
		return 1, 5
	case e.Device == "ft2232h":
		return 1, 3
	}
	return 1, 7
}

// reaches is a script that opens a device file, and prints its numbers.
func reaches(file string) string { return "true <" + file + " && stat -c %t:%T " + file }

func ownKey(s *lab.Scenario) api.Key { return api.Key{Namespace: s.Namespace, Name: s.Namespace} }

// localPool and sharedPool are those of the Configuration that is named after the scenario's namespace.
func localPool(s *lab.Scenario) string  { return pool.Name(ownKey(s), s.Node) }
func sharedPool(s *lab.Scenario) string { return pool.Name(ownKey(s), "") }

func anywhere(spec *corev1.PodSpec) { spec.NodeSelector = nil }

func waitWorking(s *lab.Scenario, name string) *api.Configuration {
	return s.Configurations().Wait(name, "to be Ready", func(c *api.Configuration) bool {
		return lab.Readiness(c).Status == metav1.ConditionTrue && c.Status.Devices > 0
	})
}

// waitTurnedDown waits until the scheduler has kept a pod waiting, with the words.
func waitTurnedDown(s *lab.Scenario, name, words string) {
	s.WaitPod(name, "to be turned down with "+words, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == "" && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && strings.Contains(c.Message, words)
		})
	})
}

const noFreeSlot = "cannot allocate all claims"

// waitHolders waits until the scenario's one Instance is held by exactly these pods.
func waitHolders(s *lab.Scenario, pods ...string) *api.Instance {
	return s.Instances().Wait(s.Instances().WaitCount(1)[0].Name, fmt.Sprint("to be held by ", pods), func(i *api.Instance) bool {
		var have []string
		for _, holder := range i.Status.Holders {
			have = append(have, strings.TrimPrefix(holder.Pod, s.Namespace+"/"))
		}
		return slices.Equal(slices.Sorted(slices.Values(have)), pods)
	})
}

func waitLog(s *lab.Scenario, pod, words string) {
	s.Eventually("pod "+pod+" to say "+words, func() error {
		if log, err := s.Kubectl("logs", pod); !strings.Contains(log, words) {
			return errors.Join(fmt.Errorf("its log is %q", log), err)
		}
		return nil
	})
}
