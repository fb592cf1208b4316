//go:build e2e

// Package chart tests the Helm chart with Helm itself, and what goes with it with promtool and Lua from
// hack/install-peers. Only TestInstallUpgradeAndUninstall starts the lab.
package chart

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/diff"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/test/lab"
)

const (
	deploy = "../../deploy"
	chart  = deploy + "/chart"
	// home is the release's namespace, which on purpose is not the plain manifests'.
	home = "devices"
)

var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainBare(m, &cluster)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func write(t *testing.T, directory, name, content string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// tool finds helm or kubectl: the lab's newest, or else the user's.
func tool(name string) string {
	found, _ := filepath.Glob(filepath.Join(cmp.Or(os.Getenv("LAB_TOOLS"), "/var/tmp/lab-tools"), "*", "bin", name))
	if len(found) == 0 {
		return name
	}
	return found[len(found)-1]
}

// peer finds a program that hack/install-peers unpacked.
func peer(t *testing.T, directory, name string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("PETIOLE_PEERS"), "/var/tmp/petiole-peers"), directory, "usr/bin", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("run hack/install-peers: %v", err)
	}
	return path
}

// run gives a program no way to the user's own cluster.
func run(t *testing.T, input, program string, args ...string) (string, error) {
	command := exec.CommandContext(t.Context(), program, args...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr, command.Env = strings.NewReader(input), &stderr, append(os.Environ(), "KUBECONFIG="+os.DevNull)
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", filepath.Base(program), err, output, &stderr)
	}
	return string(output), err
}

func template(t *testing.T, values string, args ...string) (string, error) {
	return run(t, values, tool("helm"), append([]string{"template", "petiole", chart, "--namespace", home, "--values", "-"}, args...)...)
}

// objects are keyed by Kind/name.
type objects map[string]*unstructured.Unstructured

func parse(t *testing.T, text string) objects {
	t.Helper()
	all := objects{}
	for decoder := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var object *unstructured.Unstructured
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		if object != nil && object.GetKind() != "" {
			all[object.GetKind()+"/"+object.GetName()] = object
		}
	}
}

func render(t *testing.T, values string, args ...string) objects {
	t.Helper()
	text, err := template(t, values, args...)
	must(t, err)
	return parse(t, text)
}

func asYAML[T any](t *testing.T, value T) string {
	t.Helper()
	text, err := yaml.Marshal(value)
	must(t, err)
	return string(text)
}

// decode refuses a field that the type lacks.
func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, yaml.UnmarshalStrict([]byte(text), &value))
	return value
}

func difference(want, got string) string {
	return diff.Diff(strings.Split(want, "\n"), strings.Split(got, "\n"))
}
