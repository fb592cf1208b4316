//go:build e2e

// Package e2e tests the agent as the DaemonSet, on real kubelets.
package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.Main(m, &cluster)) }

// offer creates a Configuration named after the scenario's namespace, and waits until its devices
// can be scheduled. It returns the pooled resource, and the Instances by name.
func offer(s *lab.Scenario, devices, capacity int, handler api.DiscoveryHandler, changes ...func(*api.ConfigurationSpec)) (string, []*api.Instance) {
	s.Configure(s.Namespace, capacity, handler, changes...)
	pooled := "akri.sh/" + s.Namespace
	s.WaitAllocatable(pooled, int64(devices*capacity))
	return pooled, s.Instances().WaitCount(devices)
}

// digest is Akri's name for a device on the scenario's node.
func digest(s *lab.Scenario, deviceID string) string { return api.Digest(deviceID, s.Node, 3) }

// waitHolders waits until an Instance has exactly these pods as its holders.
func waitHolders(s *lab.Scenario, instance string, pods ...string) *api.Instance {
	return s.Instances().Wait(instance, "to have the expected holders", func(i *api.Instance) bool {
		lacks := func(pod string) bool {
			return !slices.ContainsFunc(i.Status.Holders, func(h api.Holder) bool { return h.Pod == s.Namespace+"/"+pod })
		}
		return len(i.Spec.DeviceUsage) == len(pods) && len(i.Status.Holders) == len(pods) && !slices.ContainsFunc(pods, lacks)
	})
}

func waitPresence(s *lab.Scenario, instance string, presence api.Presence) {
	s.Instances().Wait(instance, "to be "+string(presence), func(i *api.Instance) bool { return i.Status.Presence == presence })
}

func open(s *lab.Scenario, pod, path string) error {
	_, err := s.Exec(pod, "test -b "+path+" && true < "+path)
	return err
}
