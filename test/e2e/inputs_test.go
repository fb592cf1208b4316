//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/pkg/api"
)

const (
	inputs      = "testdata/inputs/configurations"
	legacyInput = inputs + "/14-legacy-protocol-field.yaml"
)

func TestUsersConfigurationsApply(t *testing.T) {
	s := cluster.Serial(t)
	paths, err := filepath.Glob(filepath.Join(s.Root, inputs, "*.yaml"))
	s.Must(err)
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, legacyInput) })
	files := "--filename=" + strings.Join(paths, ",")

	namespaces := s.Run("kubectl", "create", files, "--dry-run=client", `--output=jsonpath={.metadata.namespace}{" "}`)
	for _, namespace := range slices.Compact(slices.Sorted(strings.FieldsSeq(namespaces))) {
		if _, err := s.Command("kubectl", "create", "namespace", namespace); err != nil && !strings.Contains(err.Error(), "already exists") {
			t.Fatal(err)
		}
	}
	s.Cleanup(func() error {
		_, err := s.Command("kubectl", "delete", files, "--ignore-not-found", "--wait=false")
		return err
	})
	s.Run("kubectl", "apply", files, "--validate=false", "--dry-run=server")
	s.Run("kubectl", "apply", files, "--validate=strict", "--server-side", "--dry-run=server")
	uids := strings.Fields(s.Run("kubectl", "apply", files, "--validate=strict", "--output=jsonpath={.items[*].metadata.uid}"))
	if len(uids) != len(paths) {
		t.Fatalf("%d files made %d Configurations", len(paths), len(uids))
	}

	// The agent must have a verdict on each, and find fault with none.
	s.Eventually("the agent's report", func() error {
		status, err := s.AgentStatuses().Get(s.Node)
		if err != nil {
			return err
		}
		reports := status.Status.Configurations
		for n, uid := range uids {
			i := slices.IndexFunc(reports, func(r api.ConfigurationReport) bool { return string(r.UID) == uid })
			if i < 0 {
				return errors.New("it lacks " + paths[n])
			}
			if reason := reports[i].Reason; reason == api.ReasonDiscovering || reason == api.ReasonInvalid {
				return fmt.Errorf("%s: %+v", paths[n], reports[i])
			}
		}
		return nil
	})
}

func TestTheLegacyConfigurationGetsAClearError(t *testing.T) {
	s := cluster.Parallel(t)
	for _, validate := range []string{"strict", "warn", "false"} {
		_, err := s.Kubectl("apply", "-f", legacyInput, "--validate="+validate)
		if err == nil {
			t.Fatalf("--validate=%s: it was accepted", validate)
		}
		for _, want := range []string{"spec.protocol is from an old Akri release", "spec.discoveryHandler.name", "move it to spec.brokerSpec.brokerPodSpec"} {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("--validate=%s: the error lacks %q: %v", validate, want, err)
			}
		}
	}
}

func TestExamples(t *testing.T) {
	s := cluster.Serial(t)
	apply := []string{"kubectl", "apply", "--recursive", "--validate=strict", "--dry-run=server"}
	examples, err := os.ReadDir(filepath.Join(s.Root, "examples"))
	s.Must(err)
	for _, example := range examples {
		if example.Name() != "dra" || s.HasDRA() {
			apply = append(apply, "-f", filepath.Join("examples", example.Name()))
		}
	}
	s.Run(apply...)

	// The README's example must also run, on either runtime and whatever the mode of the host's node.
	s.Run("kubectl", "label", "namespace", s.Namespace, "pod-security.kubernetes.io/enforce=baseline")
	s.Run("kubectl", "-n", s.Namespace, "apply", "-f", "examples/fuse.yaml")
	s.Eventually("the example to open its device", func() error {
		log, err := s.Kubectl("logs", "deployment/fuse")
		if !strings.Contains(log, "opened /dev/fuse") {
			return errors.Join(fmt.Errorf("its log is %q", log), err)
		}
		return nil
	})
	s.Run("kubectl", "-n", s.Namespace, "delete", "-f", "examples/fuse.yaml", "--wait=false")
}
