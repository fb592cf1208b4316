//go:build e2e

// Package tenants tests --namespaces, spec.allowedNamespaces and the roles on the lab.
package tenants

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.Main(m, &cluster)) }

// serveOnly gives the controller --namespaces. The agents serve all, so that only the controller holds back brokers.
func serveOnly(s *lab.Scenario, namespaces ...string) {
	patch := func(operation string) error {
		_, err := s.Kube.AppsV1().Deployments(lab.AgentNamespace).Patch(s.Context(), "petiole-controller", types.JSONPatchType, []byte("["+operation+"]"), metav1.PatchOptions{})
		return err
	}
	const first = `"path":"/spec/template/spec/containers/0/args/0"`
	s.Must(patch(fmt.Sprintf(`{"op":"add",%s,"value":"--namespaces=%s"}`, first, strings.Join(namespaces, ","))))
	s.Cleanup(func() error { return patch(`{"op":"remove",` + first + `}`) })
}

func allow(others ...*lab.Scenario) func(*api.ConfigurationSpec) {
	return func(spec *api.ConfigurationSpec) {
		for _, other := range others {
			spec.AllowedNamespaces = append(spec.AllowedNamespaces, other.Namespace)
		}
	}
}

func called(resource string) func(*api.ConfigurationSpec) {
	return func(spec *api.ConfigurationSpec) { spec.ResourceName = resource }
}

func waitCondition(s *lab.Scenario, name, kind, reason, words string) *api.Configuration {
	return s.Configurations().Wait(name, "to have "+kind+" "+reason, func(c *api.Configuration) bool {
		found := meta.FindStatusCondition(c.Status.Conditions, kind)
		return found != nil && found.ObservedGeneration == c.Generation && found.Reason == reason && strings.Contains(found.Message, words)
	})
}

// waitInForce returns the pooled resource.
func waitInForce(s *lab.Scenario, name string) string {
	return waitCondition(s, name, api.ConditionRestricted, "InForce", "").Status.ResourceName
}

func wanting(resources ...string) corev1.PodSpec {
	spec := corev1.PodSpec{Containers: []corev1.Container{lab.Container("plain", "true", nil)}}
	for i, resource := range resources {
		spec.Containers = append(spec.Containers, lab.Container(fmt.Sprint("user", i), "true", lab.Requests{resource: 1}))
	}
	return spec
}

func admit(s *lab.Scenario, spec corev1.PodSpec) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "dry"}, Spec: spec}
	_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(s.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// denied succeeds if the pod is refused in words that name the resource and its Configuration.
func denied(s *lab.Scenario, spec corev1.PodSpec, resource string, owner api.Key) error {
	want := fmt.Sprintf("the resource %s belongs to Configuration %s, whose spec.allowedNamespaces does not list %s", resource, owner, s.Namespace)
	if err := admit(s, spec); !apierrors.IsForbidden(err) || !strings.HasSuffix(err.Error(), want) {
		return errors.Join(fmt.Errorf("want the denial %q", want), err)
	}
	return nil
}

func mustDeny(s *lab.Scenario, owner api.Key, resources ...string) {
	for _, resource := range resources {
		s.Must(denied(s, wanting(resource), resource, owner))
	}
}

// checkAudit fails the test if RBAC refuses the agents or the controller anything from now on, or if
// the controller does not use each of the given verbs on the holder of the rules.
func checkAudit(s *lab.Scenario, verbs ...string) {
	path := filepath.Join(s.Dir, "cp", "audit.jsonl")
	before, err := os.ReadFile(path)
	s.Must(err)
	s.Cleanup(func() error {
		log, err := os.ReadFile(path)
		used := map[string]bool{}
		for line := range bytes.Lines(log[min(len(before), len(log)):]) {
			var entry struct {
				Verb, RequestURI string
				User             struct{ Username string }
				ObjectRef        struct{ Resource string }
				Annotations      map[string]string
			}
			if json.Unmarshal(line, &entry) != nil || !strings.Contains(entry.User.Username, ":"+lab.AgentNamespace+":") {
				continue
			}
			used[entry.Verb+" "+entry.ObjectRef.Resource] = true
			if entry.Annotations["authorization.k8s.io/decision"] != "allow" {
				err = errors.Join(err, fmt.Errorf("%s may not %s %s", entry.User.Username, entry.Verb, entry.RequestURI))
			}
		}
		for _, verb := range verbs {
			if !used[verb+" serviceaccounts"] {
				err = errors.Join(err, fmt.Errorf("the audit log shows no %s of the rules", verb))
			}
		}
		return err
	})
}
