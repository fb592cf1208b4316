//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestMetricsHealthAndVersion(t *testing.T) {
	s := cluster.Parallel(t)
	offer(s, 2, 1, lab.Echo("a", "b"))
	ours := `configuration="` + s.Namespace + `"`
	s.Eventually("two Instances in the metrics", func() error {
		if got, err := s.Metric("akri_instance_count", ours, `is_shared="false"`); got != 2 {
			return errors.Join(fmt.Errorf("they show %v", got), err)
		}
		return nil
	})
	for name, labels := range map[string][]string{
		"akri_discovery_response_result":     {`discovery_handler_name="debugEcho"`, `result="Success"`},
		"akri_discovery_response_time_count": {ours},
		"petiole_api_available":              nil,
		"process_resident_memory_bytes":      nil,
	} {
		if got, err := s.Metric(name, labels...); got < 1 {
			t.Errorf("%s%v is %v, want at least 1 (%v)", name, labels, got, err)
		}
	}
	// This also shows that RBAC and the admission policy let the agent do all that it tries.
	s.Eventually("every check to pass", func() error {
		if status, body, err := s.AgentGet("/readyz?verbose"); status != http.StatusOK || strings.Contains(body, "[-]") {
			return errors.Join(fmt.Errorf("%d %s", status, body), err)
		}
		return nil
	})

	printed := s.Run("kubectl", "-n", lab.AgentNamespace, "exec", s.AgentPod().Name, "--", "/agent", "--version")
	s.AgentStatuses().Wait(s.Node, "to have the version in "+printed, func(a *api.AgentStatus) bool {
		return a.Status.Version != "" && strings.Contains(printed, a.Status.Version)
	})
}

func waitSockets(s *lab.Scenario, count int) {
	s.Eventually(fmt.Sprint(count, " sockets"), func() error {
		if sockets := s.Sockets(); len(sockets) != count {
			return fmt.Errorf("there are %v", sockets)
		}
		return nil
	})
}

func TestShutdownLeavesPodsAndInstancesAlone(t *testing.T) {
	s := cluster.Disruptive(t)
	held, leaves, stays := s.NewLoop().Plug(), s.NewLoop().Plug(), s.NewLoop().Plug()
	instanceOf := func(loop lab.Loop) string { return s.Namespace + "-" + digest(s, loop.DevPath()) }
	pooled, _ := offer(s, 3, 1, lab.Udev(held.Rule(), leaves.Rule(), stays.Rule()))
	doomed := s.Namespace + "-doomed"
	s.Configure(doomed, 1, lab.Echo("only"))
	s.Instances().WaitCount(4)
	holder := s.RunPod("holder", lab.Requests{"akri.sh/" + instanceOf(held): 1})
	before := waitHolders(s, instanceOf(held), "holder")

	s.StopAgent()
	if sockets := s.Sockets(); len(sockets) > 0 {
		t.Errorf("the agent left the sockets %v", sockets)
	}
	s.Instances().WaitCount(4)
	s.Undisturbed(holder)
	s.Must(open(s, "holder", held.Path()))

	// What changes while it is down, it must notice when it is back.
	leaves.Unplug()
	s.Instances().Delete(instanceOf(stays))
	s.Configurations().Delete(doomed)
	s.StartAgent()
	waitPresence(s, instanceOf(stays), api.Present)
	s.Instances().WaitCount(2)
	s.WaitAllocatable("akri.sh/"+doomed, 0)
	s.WaitAllocatable(pooled, 1)
	if after := waitHolders(s, instanceOf(held), "holder"); after.UID != before.UID {
		t.Error("the held device's Instance was replaced")
	}

	if ended := s.SignalAgent("SIGTERM"); ended.ExitCode != 0 {
		t.Errorf("on SIGTERM the agent exited with %d: %s", ended.ExitCode, ended.Message)
	}
	s.Undisturbed(holder)
}

func TestNoSocketIsLeftBehind(t *testing.T) {
	s := cluster.Disruptive(t)
	pooled, instances := offer(s, 2, 1, lab.Echo("a", "b"))
	s.RunPod("holder", lab.Requests{"akri.sh/" + instances[0].Name: 1})

	// A killed agent cannot remove its sockets, so the next one must.
	s.SignalAgent("SIGKILL")
	s.RunPod("next", lab.Requests{pooled: 1})
	waitHolders(s, instances[0].Name, "holder")
	waitHolders(s, instances[1].Name, "next")
	waitSockets(s, 3)

	s.Configurations().Delete(s.Namespace)
	s.DeletePod("holder")
	s.DeletePod("next")
	waitSockets(s, 0)
}

func TestFlagsAndHostRootReachTheAgent(t *testing.T) {
	s := cluster.Serial(t)
	root := s.Path(s.Node, lab.FixtureRoot)
	const devPath = "/devices/virtual/misc/fixture"
	s.Cleanup(func() error { return errors.Join(os.RemoveAll(root+"/sys"), os.RemoveAll(root+"/dev")) })
	for _, dir := range []string{"sys" + devPath, "sys/class/misc", "sys/bus", "dev"} {
		s.Must(os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	s.Must(os.WriteFile(root+"/sys"+devPath+"/uevent", []byte("MAJOR=10\nMINOR=250\nDEVNAME=fixture\n"), 0o644))
	s.Must(os.WriteFile(root+"/dev/fixture", nil, 0o644))
	s.Must(os.Symlink("../../../../class/misc", root+"/sys"+devPath+"/subsystem"))
	s.Must(os.Symlink("../.."+devPath, root+"/sys/class/misc/fixture"))
	s.ChangeAgents(lab.WithFixtureRoot, lab.WithFlags("--namespaced-names"))

	s.Configure("fixture", 1, lab.Udev(`SUBSYSTEM=="misc"`), func(spec *api.ConfigurationSpec) { spec.NodeSelector = nil })
	s.WaitAllocatable(s.Namespace+".akri.sh/fixture", 1)
	if spec := s.Instances().WaitCount(1)[0].Spec; spec.Nodes[0] != s.Node || spec.BrokerProperties["UDEV_DEVPATH"] != devPath {
		t.Errorf("the Instance is %+v", spec)
	}
}
