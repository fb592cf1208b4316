//go:build e2e

package chart

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	// movedRoot stands for the kubelet's root on k0s and MicroK8s.
	movedRoot = lab.FixtureRoot + "/kubelet"
	// ownResource is in a domain that only the chart's values allow.
	ownResource = "example.com/own"
)

// story takes one cluster through the chart's life, and then the plain manifests'.
type story struct {
	// The scenario's namespace enforces the Pod Security level restricted.
	*lab.Scenario
	// user is the release's namespace, where a user has objects too.
	user *lab.Scenario
	// packaged is the chart's archive.
	packaged, values string
	loop             lab.Loop
}

func inNamespace(s *lab.Scenario, namespace string) *lab.Scenario {
	other := *s
	other.Namespace = namespace
	return &other
}

func TestInstallUpgradeAndUninstall(t *testing.T) {
	t.Parallel() // The other tests only render.
	s := &story{Scenario: cluster.Bare(t).InNewNamespace()}
	s.user, s.loop = s.InNewNamespace(), s.NewLoop().Plug()
	s.Run("kubectl", "label", "namespace", s.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	s.StartOn("camera", 100, "camera", s.Build("test/mockcamera"))

	s.moveKubeletRoot(t)
	s.install(t)
	holder := s.useDevices(t)
	s.checkRestricted(t)
	s.checkPolicies(t)
	s.checkMonitoring(t)
	s.leaveHostNetwork(t)
	s.checkPolicies(t)
	s.uninstall(t)
	s.usePlainManifests(t)
	s.user.Undisturbed(holder)
	s.moveToHelmAndPurge(t)
}

// manualCommands returns the kubectl commands of the manual's section on uninstalling, up to a heading.
func manualCommands(t *testing.T, from, upTo string) (commands [][]string) {
	_, section, _ := strings.Cut(read(t, "../../docs/install.md"), from)
	section, _, _ = strings.Cut(section, upTo)
	for _, line := range regexp.MustCompile(`(?m)^kubectl .*`).FindAllString(section, -1) {
		commands = append(commands, strings.Fields(strings.ReplaceAll(line, "'", "")))
	}
	return commands
}

func (s *story) usePlainManifests(t *testing.T) {
	s.Run("kubectl", "apply", "-k", "deploy")
	// The other node's kubelet is where the manifests expect it.
	system := inNamespace(s.On(lab.Node2), lab.AgentNamespace)
	mine := system.Configure("mine", 1, lab.Echo("a"))
	system.Instances().WaitCount(1)

	waitReason(system, mine.Name, api.ReasonDevicesFound)

	for range 2 {
		if _, err := s.Command("kubectl", "delete", "-k", "deploy"); err == nil || !strings.Contains(err.Error(), "akri.sh/keep") {
			t.Errorf("deleting the CRDs gave %v", err)
		}
		s.waitNoPods(lab.AgentNamespace)
		s.checkKept(t, system, mine)
	}
	waitReason(system, mine.Name, "Uninstalled")
	s.AgentStatuses().WaitCount(0)

	s.Run("kubectl", "apply", "-k", "deploy")
	waitReason(system, mine.Name, api.ReasonDevicesFound)
	s.Run(manualCommands(t, "## Uninstalling", "###")[0]...)
	s.waitNoPods(lab.AgentNamespace)
	s.checkKept(t, system, mine)
	waitReason(system, mine.Name, "Uninstalled")
}

func (s *story) moveToHelmAndPurge(t *testing.T) {
	system := inNamespace(s.On(lab.Node2), lab.AgentNamespace)
	s.Run("helm", "install", "petiole", s.packaged, "--namespace", lab.AgentNamespace)
	waitReason(system, "mine", api.ReasonDevicesFound)
	s.Run("helm", "uninstall", "petiole", "--namespace", lab.AgentNamespace)
	waitReason(system, "mine", "Uninstalled")

	for _, command := range manualCommands(t, "### Purging", "\n## ") {
		s.Run(command...)
	}
	if left := s.Run("kubectl", "get", "-k", "deploy", "--ignore-not-found", "-o", "name"); left != "" {
		t.Errorf("the purge left:\n%s", left)
	}
	s.Run("kubectl", "apply", "-f", "deploy/crds") // The scenario's clean-up looks for Configurations.
	s.WaitAPI()
}

func (s *story) waitNoPods(namespace string) {
	s.Eventually("Petiole's pods to go", func() error {
		pods, err := s.Kube.CoreV1().Pods(namespace).List(s.Context(), metav1.ListOptions{LabelSelector: partOf + "=petiole"})
		if err == nil && len(pods.Items) > 0 {
			return errors.New(pods.Items[0].Name + " is still there")
		}
		return err
	})
}

func (s *story) checkKept(t *testing.T, where *lab.Scenario, before *api.Configuration) {
	t.Helper()
	if now, err := where.Configurations().Get(before.Name); err != nil || now.UID != before.UID || now.DeletionTimestamp != nil {
		t.Fatalf("the user's Configuration was not kept: %+v, %v", now, err)
	}
	// A deleted namespace or CRD empties only later.
	if going := s.Run("kubectl", "get", "-o", "jsonpath={..deletionTimestamp}", "namespace/"+where.Namespace,
		"crd/configurations.akri.sh", "crd/instances.akri.sh", "crd/agentstatuses.akri.sh"); going != "" {
		t.Fatal("the namespace or a CRD is being deleted")
	}
}

func (s *story) moveKubeletRoot(t *testing.T) {
	path := filepath.Join(s.Dir, s.Node, "kubelet.cmd")
	restart := func(commandLine string) error {
		_, stopErr := s.Command("stop", s.Node, "kubelet")
		writeErr := os.WriteFile(path, []byte(commandLine), 0o600)
		_, err := s.Command("start", s.Node, "kubelet")
		return errors.Join(stopErr, writeErr, err)
	}
	usual := read(t, path)
	s.Cleanup(func() error { return restart(usual) })
	s.Must(restart(strings.TrimSpace(usual) + " --root-dir " + movedRoot))
}

const labValues = `
allowedDomains: [example.com]
agent:
  nodeSelectors: {kubernetes.io/hostname: node1}
  host: {kubeletPodResources: %[1]s/pod-resources}
udev:
  configuration:
    enabled: true
    namespace: %[2]s
    discoveryDetails: {udevRules: ['%[3]s']}
    brokerPod:
      image: {repository: busybox, tag: "1"}
      command: [sh, -c, "trap 'exit 0' TERM; sleep inf & wait"]
debugEcho:
  configuration:
    enabled: true
    namespace: %[2]s
    discoveryDetails: {descriptions: [one]}
    brokerJob:
      image: {repository: busybox, tag: "1"}
      command: [sh, -c, 'test "$DEBUG_ECHO_DESCRIPTION" = one']
onvif:
  configuration: {enabled: true, namespace: %[2]s, annotations: {helm.sh/resource-policy: keep}}
`

// helm installs or upgrades the release, and returns its notes.
func (s *story) helm(args ...string) string {
	return s.Run(slices.Concat([]string{"helm", "upgrade", "--install", "petiole", s.packaged, "--namespace", s.user.Namespace, "--values", s.values}, args)...)
}

func (s *story) waitRolledOut() {
	for _, workload := range []string{agent, controller} {
		s.Run("kubectl", "--namespace", s.user.Namespace, "rollout", "status", workload, "--timeout=90s")
	}
}

func (s *story) install(t *testing.T) {
	directory := t.TempDir()
	s.Run("helm", "package", "deploy/chart", "--version", "1.2.3", "--destination", directory)
	s.packaged = filepath.Join(directory, "petiole-1.2.3.tgz")
	s.values = write(t, directory, "values.yaml", fmt.Sprintf(labValues, movedRoot, s.Namespace, s.loop.Rule()))
	if notes := s.helm(); strings.Contains(notes, "WARNING") {
		t.Errorf("a new installation warns:\n%s", notes)
	}
	s.waitRolledOut()
}

func waitReason(s *lab.Scenario, name string, reason api.Reason) *api.Configuration {
	return s.Configurations().Wait(name, "to say "+string(reason), func(c *api.Configuration) bool { return lab.Readiness(c).Reason == string(reason) })
}

func (s *story) useDevices(t *testing.T) *corev1.Pod {
	s.user.Configure("own", 1, api.DiscoveryHandler{Name: "path", DiscoveryDetails: "paths: [/dev/full]"}, func(spec *api.ConfigurationSpec) {
		spec.ResourceName, spec.ContainerPath, spec.AllowedNamespaces = ownResource, "/dev/own", []string{s.user.Namespace}
	})
	holder := s.user.RunPod("holder", lab.Requests{ownResource: 1})
	if _, err := s.user.Exec("holder", "head -c 1 /dev/own"); err != nil {
		t.Errorf("the pod cannot read its device: %v", err)
	}
	// Only the kubelet's pod resources, below its moved root, tell who holds a slot.
	s.user.Instances().Wait(s.user.Instances().WaitCount(1)[0].Name, "to name its holder", func(i *api.Instance) bool {
		return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod == s.user.Namespace+"/holder"
	})
	waitReason(s.Scenario, "akri-onvif", api.ReasonDevicesFound)
	return holder
}

func (s *story) leaveHostNetwork(t *testing.T) {
	// Helm leaves an older CRD as it is, which the notes must say.
	s.Run("kubectl", "patch", "crd", "instances.akri.sh", "--type=json", "-p", `[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/description","value":"old"}]`)
	// Every flag is set as well, since an agent that did not know one would not start.
	notes := s.helm("--set", "agent.hostNetwork=false,agent.port=19743,agent.probeInterval=20s,agent.outageGrace=5s,agent.namespacedNames=true,log.level=debug,log.format=json",
		"--set", "agent.nodePatch=false,agent.replaceHandlers={opcua},agent.referenceNamespaces={default},namespaces={"+s.Namespace+","+s.user.Namespace+"}")
	if !strings.Contains(notes, "does not upgrade them: instances.akri.sh.") {
		t.Errorf("the notes do not name the old CRD:\n%s", notes)
	}
	s.Run("kubectl", "apply", "--server-side", "--force-conflicts", "-f", write(t, t.TempDir(), "crds.yaml", s.Run("helm", "show", "crds", s.packaged)))
	if _, warning, found := strings.Cut(s.helm("--dry-run=server"), "WARNING"); found {
		t.Errorf("the notes' advice did not help%s", warning)
	}
	s.waitRolledOut()
	if pod := s.pod(lab.AgentName); pod.Spec.HostNetwork || pod.Status.PodIP == pod.Status.HostIP || lab.Restarts(pod) > 0 {
		t.Fatalf("want an agent that started well on the pods' network: %+v", pod.Status)
	}

	loop := s.NewLoop()
	s.user.Configure("hotplug", 1, lab.Udev(loop.Rule()))
	s.user.Configure("multicast", 1, api.DiscoveryHandler{Name: "onvif"})
	s.user.Configure("unicast", 1, api.DiscoveryHandler{Name: "onvif", DiscoveryDetails: "{multicast: false, addresses: [10.77.0.100]}"})
	waitReason(s.user, "hotplug", api.ReasonNothingMatched)
	// The next rescan is minutes away, so only the kernel's event can bring the device.
	loop.Plug()
	waitReason(s.user, "hotplug", api.ReasonDevicesFound)
	waitReason(s.user, "unicast", api.ReasonDevicesFound)
	waitReason(s.user, "multicast", api.ReasonNothingMatched)
}

// pod returns the one pod of a workload that is not on its way out.
func (s *story) pod(name string) *corev1.Pod {
	pods, err := s.Kube.CoreV1().Pods(s.user.Namespace).List(s.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + name})
	s.Must(err)
	live := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	if len(live) != 1 {
		s.Must(fmt.Errorf("%s has %d pods", name, len(live)))
	}
	return &live[0]
}

func (s *story) uninstall(t *testing.T) {
	own, err := s.user.Configurations().Get("own")
	s.Must(err)
	s.Run("helm", "uninstall", "petiole", "--namespace", s.user.Namespace)
	s.waitNoPods(s.user.Namespace)
	s.checkKept(t, s.user, own)
	if kept := s.Configurations().WaitCount(1)[0].Name; kept != "akri-onvif" {
		t.Errorf("of the release's Configurations %s is left, and not the one marked to keep", kept)
	}

	waitReason(s.user, own.Name, "Uninstalled")
	s.AgentStatuses().WaitCount(0)

	// With no controller, the status stays that of the spec before.
	s.user.Configurations().Patch("hotplug", `{"spec":{"capacity":2}}`)
	if health := argoHealth(t, s.user.Configurations().Wait("hotplug", "to exist", func(*api.Configuration) bool { return true })); !strings.HasPrefix(health, "Progressing Waiting") {
		t.Errorf("an edit that nobody has seen is %s", health)
	}
}
