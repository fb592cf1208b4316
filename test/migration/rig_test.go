//go:build e2e

// Package migration follows docs/migration.md on the lab. Akri itself is not run: standin and the
// chart in testdata play its part.
package migration

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/kubectl/migrate"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	akriChart    = "test/migration/testdata/akri"
	petioleChart = "deploy/chart"
	goneNode     = "node9"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainBare(m, &cluster)) }

// The Instances, under the names that Akri gives them.
var (
	null1 = local("akri-udev", "null", lab.Node1)
	cam   = "cams-" + api.Digest("cam", "", api.DigestBytes)
)

func local(configuration, kernel, node string) string {
	return configuration + "-" + api.Digest("/devices/virtual/mem/"+kernel, node, api.DigestBytes)
}

// story is what lasts from step to step.
type story struct {
	plugin, directory string
	backups           []string
	// pods must run on, and objects keep their UIDs.
	pods    map[string]*corev1.Pod
	objects string
}

// step is one part of the story.
type step struct {
	*story
	*lab.Scenario
	t *testing.T
}

func (s step) try(args ...string) (report migrate.Report, err error) {
	if slices.Contains(args, "--apply") {
		directory, err := os.MkdirTemp(s.directory, "")
		s.Must(err)
		args = append(args, "--backup", filepath.Join(directory, "backup"), "--timeout", lab.Patience.String())
	}
	output, err := s.Command(slices.Concat([]string{"exec", "cp", s.plugin, "migrate", "-o", "json"}, args)...)
	if err == nil {
		err = json.Unmarshal([]byte(output), &report)
	}
	if report.Backup != "" {
		s.backups = append(s.backups, report.Backup)
	}
	return report, err
}

func (s step) migrate(args ...string) migrate.Report {
	s.t.Helper()
	report, err := s.try(args...)
	s.Must(err)
	if len(report.Done) > 0 {
		s.t.Logf("migrate %s:\n%s", strings.Join(args, " "), strings.Join(report.Done, "\n"))
	}
	return report
}

// advice waits until the report's next step starts with these words, and returns the command in it.
func (s step) advice(words string, args ...string) (command string) {
	s.t.Helper()
	s.Eventually("the advice to "+words, func() error {
		report := s.migrate(args...)
		_, command, _ = strings.Cut(report.Next, ": ")
		if !strings.HasPrefix(report.Next, words) || words == "" && report.Next != "" {
			return fmt.Errorf("it is %q: %+v", report.Next, report)
		}
		return nil
	})
	return command
}

// follow runs the report's own command, as a user would paste it.
func (s step) follow(words, chart string) {
	s.t.Helper()
	command := s.advice(words)
	s.t.Log(command)
	s.Run("exec", "cp", "bash", "-o", "pipefail", "-c", strings.ReplaceAll(command, "CHART", chart))
}

func (s step) wantFinding(report migrate.Report, severity migrate.Severity, object, words string) {
	s.t.Helper()
	if !slices.ContainsFunc(report.Findings, func(f migrate.Finding) bool {
		return f.Severity == severity && strings.Contains(f.Object, object) && strings.Contains(f.Message, words)
	}) {
		s.t.Errorf("no %s about %s says %q: %+v", severity, object, words, report.Findings)
	}
}

func (s step) kubectl(args ...string) string {
	s.t.Helper()
	output, err := s.Kubectl(args...)
	s.Must(err)
	return output
}

// holder is a pod that asks for one of akri.sh/<resource>.
type holder struct{ name, node, resource string }

func (s step) start(pods ...holder) { s.t.Helper(); s.run(false, pods) }

// bind is start without the scheduler, which waits up to 10 s for the kubelet's counts.
func (s step) bind(pods ...holder) { s.t.Helper(); s.run(true, pods) }

func (s step) run(bound bool, pods []holder) {
	s.t.Helper()
	for _, pod := range pods {
		s.create(pod, bound)
	}
	for _, pod := range pods {
		s.pods[pod.name] = s.WaitRunning(pod.name)
	}
}

func (s step) create(pod holder, bound bool) {
	s.t.Helper()
	s.On(pod.node).CreatePod(pod.name, lab.Requests{"akri.sh/" + pod.resource: 1}, func(spec *corev1.PodSpec) {
		if bound {
			spec.NodeName = pod.node
		}
	})
}

func (s step) end(names ...string) {
	s.t.Helper()
	for _, name := range names {
		delete(s.pods, name)
	}
	s.kubectl(append([]string{"delete", "pods"}, names...)...)
}

// wantRefused passes the scheduler by, whose counts may be behind, and so asks the kubelet and its plugin.
func (s step) wantRefused(node, resource string) {
	s.t.Helper()
	s.create(holder{"excess", node, resource}, true)
	if pod := s.WaitPod("excess", "to be judged", func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending }); pod.Status.Phase != corev1.PodFailed {
		s.t.Fatalf("%s granted a slot of %s that it does not have", node, resource)
	}
	s.end("excess")
}

func (s step) identities() string {
	return s.kubectl("get", "-o", "jsonpath={range .items[*]}{.metadata.name} {.metadata.uid} {.spec.clusterIP} {.metadata.deletionTimestamp}{'\\n'}{end}",
		"akric/akri-udev", "akric/cams", "akric/zero", "akrii/"+null1, "akrii/"+cam, "service/zero-svc",
		"service/"+local("zero", "zero", lab.Node1)+"-svc", "service/"+local("zero", "zero", lab.Node2)+"-svc")
}

func (s step) wantUndisturbed() {
	s.t.Helper()
	for name, before := range s.pods {
		now := s.WaitPod(name, "to exist", func(*corev1.Pod) bool { return true })
		if now.UID != before.UID || now.DeletionTimestamp != nil || !lab.Running(now) || lab.Restarts(now) != 0 ||
			now.Status.ContainerStatuses[0].ContainerID != before.Status.ContainerStatuses[0].ContainerID {
			s.t.Fatalf("pod %s was disturbed: %+v", name, now.Status)
		}
	}
	if now := s.identities(); now != s.objects {
		s.t.Fatalf("objects were replaced or deleted:\n%s\nwere\n%s", now, s.objects)
	}
}

// waitHolders waits until Petiole has entered exactly these pods, among that many claims.
func (s step) waitHolders(instance string, claims int, pods ...string) *api.Instance {
	s.t.Helper()
	return s.Instances().Wait(instance, fmt.Sprintf("to have %d claims and the holders %s", claims, pods), func(i *api.Instance) bool {
		var holders []string
		for _, h := range i.Status.Holders {
			holders = append(holders, strings.TrimPrefix(h.Pod, s.Namespace+"/"))
		}
		slices.Sort(holders)
		return len(taken(i)) == claims && slices.Equal(holders, pods)
	})
}

// taken returns the values of the claims, in order.
func taken(i *api.Instance) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Values(i.Spec.DeviceUsage)), func(usage string) bool { return usage == "" })
}

func (s step) waitClaims(instance string, values ...string) {
	s.t.Helper()
	s.Instances().Wait(instance, fmt.Sprint("to have the claims ", values), func(i *api.Instance) bool { return slices.Equal(taken(i), values) })
}

// apply is an unforced server-side apply, like all of Akri's.
func (s step) apply(kind, name, manager, metadata, spec string) error {
	document := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%q%s}%s}`, api.APIVersion, kind, name, metadata, spec)
	_, err := s.Dynamic.Resource(lab.Resource(strings.ToLower(kind)+"s")).Namespace(s.Namespace).
		Patch(s.Context(), name, types.ApplyPatchType, []byte(document), metav1.PatchOptions{FieldManager: manager})
	return err
}

// waitAkriWrites waits for two more rounds of the stand-in's applies, and fails if the last ones were refused.
func (s step) waitAkriWrites(node string) {
	s.t.Helper()
	rounds := func() (int, string) {
		paths, _ := filepath.Glob(s.Path(node, "/var/log/pods/default_akri-agent-daemonset-*/akri-agent/*.log"))
		var log []byte
		for _, path := range paths {
			data, _ := os.ReadFile(path) // The kubelet removes an old pod's log at any time.
			log = append(log, data...)
		}
		return strings.Count(string(log), " synced\n"), string(log[max(0, len(log)-2000):])
	}
	before, _ := rounds()
	s.Eventually("Akri's applies on "+node, func() error {
		now, tail := rounds()
		before = min(before, now)
		if now < before+2 {
			return errors.New(tail)
		}
		return nil
	})
}

func (s step) akriPods() string {
	return s.kubectl("get", "pods", "-l", "app.kubernetes.io/name=akri-agent", "-o", "jsonpath={.items[*].metadata.uid}{.items[*].metadata.deletionTimestamp}")
}

// offered returns the healthy IDs that node1's kubelet has of a pooled resource.
func (s step) offered(configuration string) ([]string, error) {
	named := *s.Scenario
	named.Namespace = configuration
	all, err := named.Offered()
	return all["akri.sh/"+configuration], err
}
