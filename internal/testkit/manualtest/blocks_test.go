package manualtest

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/internal/kubectl/validate"
	"github.com/petiole/petiole/pkg/api"
)

// A block is whole objects, or its first line says what it is: "# part of Kind.path", "# details of
// handler", or the name of a file in another format.
func TestEveryYAMLBlockIsValid(t *testing.T) {
	blocks := Blocks(t)
	if len(blocks) < 10 {
		t.Fatalf("only %d blocks were found", len(blocks))
	}
	for _, block := range blocks {
		if err := checkBlock(block.Text); err != nil {
			t.Errorf("%s:%d: %v", block.Page, block.Line, err)
		}
	}
}

func TestFaultyBlocksAreRefused(t *testing.T) {
	for block, want := range map[string]string{
		"capacity: 1\n": "no kind",
		"# part of Configuration.spec\ncapacty: 1\n":     "capacty",
		"# part of Pod.spec\ncontainers: [{imag: x}]\n":  "imag",
		"# details of udev\nudevRules: ['KERNEL=\"x\"']": "KERNEL",
		"# notes.yaml\na: b\n":                           "nothing checks",
	} {
		if err := checkBlock(block); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want an error with %q", block, err, want)
		}
	}
}

func checkBlock(text string) error {
	first, _, _ := strings.Cut(text, "\n")
	if handler, found := strings.CutPrefix(first, "# details of "); found {
		return checkPart("Configuration.spec.discoveryHandler", "name: "+handler+"\ndiscoveryDetails: |\n"+indent(text))
	}
	if path, found := strings.CutPrefix(first, "# part of "); found {
		return checkPart(path, text)
	}
	if name, found := strings.CutPrefix(first, "# "); found && strings.HasSuffix(name, ".yaml") {
		return checkFile(name, text)
	}
	var faults []error
	for object := range strings.SplitSeq(text, "\n---\n") {
		faults = append(faults, checkObject(object))
	}
	return errors.Join(faults...)
}

func indent(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") }

func checkPart(path, text string) error {
	steps := strings.Split(path, ".")
	for _, step := range slices.Backward(steps[1:]) {
		text = step + ":\n" + indent(text)
	}
	if steps[0] == api.KindConfiguration && !strings.Contains(text, "discoveryHandler:") {
		text = strings.Replace(text, "spec:\n", "spec:\n  discoveryHandler: {name: debugEcho, discoveryDetails: 'descriptions: [a]'}\n", 1)
	}
	if !strings.Contains("\n"+text, "\nmetadata:") {
		text = "metadata: {name: part}\n" + text
	}
	return checkObject(fmt.Sprintf("apiVersion: %s\nkind: %s\n%s", api.APIVersion, steps[0], text))
}

func checkFile(name, text string) error {
	if name == "values.yaml" { // test/chart gives it to Helm as well.
		return strictly[map[string]yamlValue](text)
	}
	return fmt.Errorf("nothing checks a %s", name)
}

// yamlValue takes any content.
type yamlValue struct{}

func (*yamlValue) UnmarshalJSON([]byte) error { return nil }

func strictly[T any](text string) error { return yaml.UnmarshalStrict([]byte(text), new(T)) }

func checkObject(text string) error {
	var kind metav1.TypeMeta
	if err := yaml.Unmarshal([]byte(text), &kind); err != nil {
		return err
	}
	check := map[string]func(string) error{
		"": func(string) error {
			return errors.New(`it has no kind, and no first line such as "# part of Pod.spec"`)
		},
		api.KindConfiguration:   checkConfiguration,
		"Pod":                   strictly[corev1.Pod],
		"Secret":                strictly[corev1.Secret],
		"ConfigMap":             strictly[corev1.ConfigMap],
		"DaemonSet":             strictly[appsv1.DaemonSet],
		"Deployment":            strictly[appsv1.Deployment],
		"ResourceClaimTemplate": strictly[resourcev1.ResourceClaimTemplate],
		"RoleBinding":           strictly[rbacv1.RoleBinding],
	}[kind.Kind]
	if check == nil {
		return fmt.Errorf("nothing checks a %s", kind.Kind)
	}
	return check(text)
}

func checkConfiguration(text string) error {
	builtIn, err := builtin.BuiltIn(builtin.Options{HostRoot: "/", Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	file := validate.Read("block", strings.NewReader(text))
	problems := file.Problems
	for _, configuration := range file.Configurations {
		configuration.Validate(builtIn)
		if slices.ContainsFunc(configuration.Problems, func(f manifest.Problem) bool { return !f.Warning }) {
			problems = append(problems, configuration.Problems...)
		}
	}
	if len(problems) > 0 || len(file.Configurations) != 1 {
		return fmt.Errorf("%d Configurations: %v", len(file.Configurations), problems)
	}
	return nil
}
