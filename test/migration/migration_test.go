//go:build e2e

package migration

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/kubectl/migrate"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestFromAkriAndBack(t *testing.T) {
	directory, built := t.TempDir(), make(chan error, 1)
	all := &story{plugin: filepath.Join(directory, "kubectl-petiole"), directory: directory, pods: map[string]*corev1.Pod{}}
	go func() { built <- all.build(t.Context()) }() // While the lab comes up.
	cluster.Bare(t).Must(<-built)
	for _, part := range []struct {
		name string
		run  func(step)
	}{
		{"AnAnnotationAloneDoesNotDetach", annotationAloneDoesNotDetach},
		{"AkriRuns", runAkri},
		{"Prepare", prepare},
		{"FirstNode", firstNode},
		{"SecondNodeAndRemoval", secondNode},
		{"KubeletRestart", kubeletRestart},
		{"FirstNodeBack", firstNodeBack},
		{"ForwardAgain", forwardAgain},
		{"AllBack", allBack},
		{"TheHookDeletesAllAndTheBackupRestores", hookAndBackup},
	} {
		if !t.Run(part.name, func(t *testing.T) {
			s := step{all, cluster.Bare(t), t}
			s.Cleanup(func() error {
				if t.Failed() {
					objects, _ := s.Kubectl("get", "akrii", "-o", "json", "--show-managed-fields")
					t.Log(strings.Join(strings.Fields(objects), ""))
				}
				return nil
			})
			part.run(s)
		}) {
			return
		}
	}
}

func prepare(s step) {
	report, agents := s.migrate(), s.akriPods()
	s.wantFinding(report, migrate.Warning, "release default/akri", "pre-delete hook")
	s.wantFinding(report, migrate.Warning, "default/akri-udev", "belongs to Akri's release")
	s.wantFinding(report, migrate.Warning, "default/loose", "any one of the ENV== terms")
	s.wantFinding(report, migrate.Warning, "akri-webhook-configuration", "refuses")
	s.wantFinding(report, migrate.Blocker, "default/cams", "may not read Secret default/login")
	s.t.Log(s.Run("exec", "cp", s.plugin, "migrate"))

	s.follow("upgrade the CRDs", petioleChart)
	s.advice("prepare Akri")
	s.migrate("--apply")
	if again := s.migrate("--apply"); len(again.Done) > 0 || again.Backup != "" {
		s.t.Errorf("a second run did more: %+v", again)
	}
	s.Instances().WaitCount(8) // An emptied one stays while Akri could come back to it.
	s.wantFinalizers(lab.Node1, lab.Node2)

	s.follow("detach from Akri's release", akriChart)
	s.advice("install Petiole's chart")
	s.kubectl("create", "namespace", lab.AgentNamespace)
	s.kubectl("label", "namespace", lab.AgentNamespace, "pod-security.kubernetes.io/enforce=baseline") // The guide's label comes below.
	s.Run("helm", "install", "petiole", petioleChart, "--namespace", lab.AgentNamespace,
		"--set", `agent.nodeSelectors.akri\.sh/agent=petiole`, "--set", "agent.allowDebugEcho=true")
	if _, err := s.try("--apply", "--node", lab.Node1); err == nil || !strings.Contains(err.Error(), "blockers") {
		s.t.Fatalf("a node was not held back by a blocker: %v", err)
	}
	s.wantFinding(s.migrate(), migrate.Blocker, "Namespace "+lab.AgentNamespace, "level baseline")
	s.kubectl("label", "--overwrite", "namespace", lab.AgentNamespace, "pod-security.kubernetes.io/enforce=privileged")
	s.kubectl("create", "rolebinding", "petiole-references", "--clusterrole", "petiole-references", "--serviceaccount", "petiole-system:petiole-agent")

	// Petiole's controller now runs beside Akri's agents. It must take the brokers before they are switched.
	for _, node := range s.Nodes {
		s.WaitPod(local("zero", "zero", node)+"-pod", "to be adopted", func(pod *corev1.Pod) bool { return pod.Annotations["akri.sh/spec-hash"] != "" })
	}
	if now := s.akriPods(); now != agents {
		s.t.Errorf("Akri's agents were restarted: %s, were %s", now, agents)
	}
	s.wantFinalizers(lab.Node1, lab.Node2)
	s.wantUndisturbed()
}

func (s step) wantFinalizers(nodes ...string) {
	s.t.Helper()
	s.Configurations().Wait("cams", fmt.Sprint("to have the finalizers ", nodes), func(c *api.Configuration) bool {
		return slices.Equal(slices.Sorted(slices.Values(c.Finalizers)), nodes)
	})
	s.Instances().Wait(cam, fmt.Sprint("to have the finalizers ", nodes), func(i *api.Instance) bool {
		return slices.Equal(slices.Sorted(slices.Values(i.Finalizers)), nodes)
	})
}

// wantGuarded has Akri on node2 try each slot that node1 holds, as it would on a stale view.
func (s step) wantGuarded(slots int) {
	s.t.Helper()
	shared, err := s.Instances().Get(cam)
	s.Must(err)
	for slot, usage := range shared.Spec.DeviceUsage {
		if api.UsageNode(usage) == lab.Node1 {
			slots--
			if err := s.apply(api.KindInstance, cam, "dp-node2", "", fmt.Sprintf(`,"spec":{"deviceUsage":{%q:"node2"}}`, slot)); !apierrors.IsConflict(err) {
				s.t.Fatalf("Akri's claim of the taken slot %s gave %v", slot, err)
			}
		}
	}
	if slots != 0 {
		s.t.Fatalf("node1 has other slots than expected: %v", shared.Spec.DeviceUsage)
	}
}

func (s step) switchNode(node string) {
	s.t.Helper()
	if command := s.advice("switch a node"); !strings.HasSuffix(command, "--apply --node "+node) {
		s.t.Fatalf("the advice is %q", command)
	}
	s.migrate("--apply", "--node", node)
}

// waitProperties shows that a broker's device does change in each direction, though the broker runs on.
func (s step) waitProperties(petioles bool) {
	s.t.Helper()
	s.Instances().Wait(local("zero", "zero", lab.Node1), fmt.Sprint("to have Petiole's properties: ", petioles), func(i *api.Instance) bool {
		return (i.Spec.BrokerProperties["DEVICE_GID"] != "") == petioles
	})
}

func firstNode(s step) {
	s.switchNode(lab.Node1)
	s.waitProperties(true)
	s.waitHolders(null1, 2, "slot", "virtual") // The stale claim is freed.
	s.waitHolders(cam, 2, "cam1")
	s.waitClaims(cam, "C:cams-0:node1", lab.Node2)
	s.wantFinalizers(lab.Node2)

	s.start(holder{"late", lab.Node1, "akri-udev"}, holder{"cam3", lab.Node1, "cams"})
	s.waitHolders(null1, 3, "late", "slot", "virtual")
	s.waitHolders(cam, 3, "cam1", "cam3")
	s.waitAkriWrites(lab.Node2)
	s.wantRefused(lab.Node1, null1)
	s.wantRefused(lab.Node1, cam)
	s.wantRefused(lab.Node2, "cams")

	s.migrate("--apply")
	s.wantGuarded(2)
	if _, err := s.Instances().Get(local("loose", "full", lab.Node1)); !apierrors.IsNotFound(err) {
		s.t.Errorf("the Instance that Petiole does not find is left: %v", err)
	}
	_, err := s.Instances().Get(local("loose", "full", lab.Node2))
	s.Must(err)
	s.wantUndisturbed()
}

func secondNode(s step) {
	s.switchNode(lab.Node2)
	s.waitHolders(cam, 3, "cam1", "cam2", "cam3")
	s.Eventually("the leftovers to go", func() error {
		s.migrate("--apply")
		if list := s.kubectl("get", "akrii", "-o", "name"); len(strings.Fields(list)) != 5 {
			return errors.New(list)
		}
		return nil
	})
	s.migrate("--apply")
	s.wantFinalizers()
	if managers := s.kubectl("get", "akrii,akric", "--show-managed-fields", "-o", "jsonpath={.items[*].metadata.managedFields[*].manager}"); strings.Contains(managers, "node") {
		s.t.Errorf("Akri's field managers are left: %s", managers)
	}
	s.follow("remove Akri", "")
	s.advice("")
	s.Configurations().Wait("zero", "to be ready", func(c *api.Configuration) bool { return lab.Readiness(c).Status == "True" })
	s.wantUndisturbed()
}

func (s step) waitAlias(listed bool) {
	s.t.Helper()
	s.Eventually(fmt.Sprint("the alias to be listed: ", listed), func() error {
		if ids, err := s.offered("akri-udev"); err != nil || len(ids) == 0 || slices.Contains(ids, "akri-udev-0") != listed {
			return errors.Join(fmt.Errorf("the kubelet has %v", ids), err)
		}
		return nil
	})
}

func kubeletRestart(s step) {
	s.Run("kill", lab.Node1, "kubelet")
	s.Run("start", lab.Node1, "kubelet")
	s.RunPod("witness", nil) // The kubelet has admitted its old pods by now.
	s.waitAlias(true)
	s.Undisturbed(slices.Collect(maps.Values(s.pods))...)
	s.waitHolders(null1, 3, "late", "slot", "virtual")
	s.wantUndisturbed()

	s.end("virtual")
	s.waitHolders(null1, 2, "late", "slot")
	s.waitAlias(false)
	s.start(holder{"own", lab.Node1, null1})
	s.waitHolders(null1, 3, "late", "own", "slot")
}

func (s step) wantRestarts(report migrate.Report, want string) {
	s.t.Helper()
	if got := fmt.Sprint(report.Restart); got != want {
		s.t.Errorf("the pods to restart are %s, want %s", got, want)
	}
}

// firstNodeBack takes node2, so that Akri again shares a device with Petiole's holders on node1.
func firstNodeBack(s step) {
	s.wantRestarts(s.migrate("--back"), "[default/cam3 default/late default/own]")
	_, values, _ := strings.Cut(s.migrate("--back").Next, "install Akri's chart with ")
	// With its old values, the release takes its Configuration again.
	s.Run("exec", "cp", "bash", "-c", "helm install akri "+akriChart+" --set udev.configuration.enabled=true "+values)
	s.migrate("--back", "--apply", "--node", lab.Node2)
	s.waitAkriWrites(lab.Node2)
	s.wantFinalizers(lab.Node2)
	s.waitHolders(cam, 3, "cam1", "cam3")
	s.wantGuarded(2)
	s.wantUndisturbed()
}

// forwardAgain meets a state file that knows nothing of what Akri has granted since.
func forwardAgain(s step) {
	if !lab.Full() {
		s.t.Skip("only under make e2e-full")
	}
	s.start(holder{"since", lab.Node2, "akri-udev"})
	s.migrate("--apply", "--force", "--node", lab.Node2)
	s.waitHolders(local("akri-udev", "null", lab.Node2), 1, "since")
	s.waitHolders(cam, 3, "cam1", "cam2", "cam3")
	s.wantUndisturbed()
	s.end("since")
	s.migrate("--back", "--apply", "--node", lab.Node2)
	s.waitAkriWrites(lab.Node2)
}

func allBack(s step) {
	report := s.migrate("--back", "--apply", "--node", lab.Node1)
	s.wantRestarts(report, "[default/cam3 default/late default/own]")
	s.waitAkriWrites(lab.Node1)
	s.waitProperties(false)
	s.waitHolders(null1, 3)
	s.waitHolders(cam, 3)
	s.wantGuarded(2)
	s.wantUndisturbed()

	// Akri frees the pooled claims that Petiole wrote, and grants their slots again.
	s.advice("restart the pods", "--back")
	s.end("cam3", "late", "own")
	s.waitClaims(cam, "C:cams-0:node1", lab.Node2)
	s.waitClaims(null1, lab.Node1, lab.Node1)
	s.advice("uninstall Petiole", "--back")
	s.Run("helm", "uninstall", "petiole", "--namespace", lab.AgentNamespace)
	s.start(holder{"cam3", lab.Node2, "cams"}, holder{"late", lab.Node1, "akri-udev"})
	s.start(holder{"own", lab.Node1, null1})
	s.waitClaims(cam, "C:cams-0:node1", "C:cams-0:node2", lab.Node2)
	s.waitClaims(null1, "C:akri-udev-0:node1", lab.Node1, lab.Node1)

	s.advice("clean up", "--back")
	s.wantRestarts(s.migrate("--back", "--apply"), "[]")
	s.advice("turn Akri's controller", "--back")
	if left := s.kubectl("get", "akrii,akric,akria", "-o", "jsonpath={.items[*].status}{.items[?(@.kind=='Instance')].metadata.labels}"); strings.Trim(left, "{} ") != "" {
		s.t.Errorf("Petiole has left %s", left)
	}
	s.waitAkriWrites(lab.Node1)
	s.waitAkriWrites(lab.Node2)
	s.wantUndisturbed()
}

func hookAndBackup(s step) {
	s.Run("helm", "uninstall", "akri")
	for _, name := range []string{"akri-udev", "cams", "zero", "loose"} {
		s.Configurations().Wait(name, "to be deleted by the hook", func(c *api.Configuration) bool { return c.DeletionTimestamp != nil })
	}
	s.kubectl("wait", "--for=delete", "pods", "-l", "app.kubernetes.io/name=akri-agent")
	for _, name := range []string{"akri-udev", "cams", "zero", "loose"} {
		s.Configurations().Patch(name, `{"metadata":{"finalizers":null}}`)
	}
	s.Configurations().WaitCount(0)

	backup := s.backups[0]
	s.kubectl("create", "-f", filepath.Join(backup, "configurations.yaml"))
	if restored := s.Configurations().WaitCount(4)[1]; restored.Spec.Slots() != 3 || len(restored.Spec.DiscoveryHandler.DiscoveryProperties) != 2 {
		s.t.Errorf("cams was restored as %+v", restored.Spec)
	}
	s.kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", backup)
	files, err := filepath.Glob(filepath.Join(s.directory, "*", "backup", "*"))
	s.Must(err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		s.Must(err)
		if strings.Contains(string(content), "written-in-place") || strings.Contains(string(content), "from-the-secret") {
			s.t.Errorf("%s has a password", file)
		}
	}
}
