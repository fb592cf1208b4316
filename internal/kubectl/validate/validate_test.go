package validate_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/internal/kubectl/validate"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
)

const (
	head = "apiVersion: akri.sh/v0\nkind: Configuration\nmetadata: {name: stick}\n"
	// udev ends on line 7, so that details start on line 8.
	udev  = head + "spec:\n  discoveryHandler:\n    name: udev\n    discoveryDetails: |\n"
	valid = udev + "      udevRules: ['KERNEL==\"tty\"']\n"
)

func check(tb testing.TB, source string) (*validate.Result, []string) {
	tb.Helper()
	builtIn, err := builtin.BuiltIn(builtin.Options{HostRoot: "/", Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		tb.Fatal(err)
	}
	file := validate.Read("f", strings.NewReader(source))
	problems := file.Problems
	for _, c := range file.Configurations {
		c.Validate(builtIn)
		problems = append(problems, c.Problems...)
	}
	var lines []string
	for _, problem := range problems {
		lines = append(lines, problem.String())
	}
	return file, lines
}

func bomb() string {
	source := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		source += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return source
}

func TestProblems(t *testing.T) {
	for name, c := range map[string]struct {
		source string
		want   []string
	}{
		"valid":           {valid, nil},
		"unknown field":   {valid + "  capcity: 2\n", []string{`f:9: error: spec.capcity: unknown field; did you mean "capacity"?`}},
		"misspelt only":   {strings.Replace(valid, "discoveryDetails", "details", 1), []string{`f:7: error: spec.discoveryHandler.details: unknown field; did you mean "discoveryDetails"?`}},
		"broker field":    {valid + "  brokerSpec:\n    brokerPodSpec:\n      containers:\n      - name: a\n        imag: b\n  perDeviceResources: false\n", []string{`f:13: error: spec.brokerSpec.brokerPodSpec.containers[0].imag: unknown field; did you mean "image"?`}},
		"broker amount":   {valid + "  brokerSpec:\n    brokerPodSpec:\n      overhead: {'{{PLACEHOLDER}}': 1, cpu: 0.5,\n        memory: 1GB}\n      containers: [{name: a, image: b}]\n  perDeviceResources: false\n", []string{"f:12: error: spec.brokerSpec.brokerPodSpec.overhead.memory: quantities must match"}},
		"job type":        {valid + "  brokerSpec:\n    brokerJobSpec:\n      parallelism: 9999999999\n      template: {spec: {restartPolicy: Never, containers: [{name: a, image: b}]}}\n  perDeviceResources: false\n", []string{"f:11: error: spec.brokerSpec.brokerJobSpec.parallelism: is \"9999999999\"; it must be a whole number"}},
		"service field":   {valid + "  instanceServiceSpec:\n    ports:\n    - {port: 80, targetPort: http}\n    - {port: 81, targetport: 81}\n", []string{`f:12: error: spec.instanceServiceSpec.ports[1].targetport: unknown field; did you mean "targetPort"?`}},
		"DRA":             {valid + "  allocation: DRA\n  perDeviceResources: false\n", nil},
		"DRA, misspelt":   {valid + "  allocation: dra\n", []string{`f:9: error: spec.allocation: is "dra"; it must be DevicePlugin or DRA`}},
		"DRA, per device": {valid + "  allocation: DRA\n  perDeviceResources: true\n", []string{"f:10: warning: spec.perDeviceResources: it has no effect"}},
		"seconds":         {valid + "  nodeLoss: {graceSeconds: 30}\n", nil},
		"misplaced":       {valid + "capacity: 2\n", []string{"f:9: error: capacity: unknown field; the fields here are apiVersion, kind, metadata, spec, status"}},
		"quoted number":   {valid + "  capacity: '2'\n", []string{`f:9: error: spec.capacity: is "2"; it must be a whole number`}},
		"fraction":        {valid + "  capacity: 1.5\n", []string{`f:9: error: spec.capacity: is "1.5"; it must be a whole number`}},
		"out of range":    {valid + "  capacity: -1\n", []string{"f:9: error: spec.capacity: is -1"}},
		"YAML 1.1":        {valid + "  perDeviceResources: no\n  brokerProperties:\n    A: on\n    B: 0403\n    C: 'on'\n    D: 2024-01-02\n", []string{`f:11: error: spec.brokerProperties.A: must be text`, `f:12: error: spec.brokerProperties.B: must be text, and YAML reads 0403 as a number or a boolean; write it as "0403"`}},
		"list item":       {valid + "    discoveryProperties:\n    - name: a\n    - name: 1b\n", []string{"f:11: error: spec.discoveryHandler.discoveryProperties[1]: name"}},
		"mapped details":  {strings.Replace(valid, " |", "", 1), []string{"f:7: error: spec.discoveryHandler.discoveryDetails: is a mapping; it must be text; for several lines, put |"}},
		"rule":            {"# One\n---\n" + udev + "\n      udevRules:\n      - KERNEL=\"tty\"\n", []string{"f:12:15: error: discoveryDetails: udevRules[0]: "}},
		"details key":     {valid + "      permissionz: rw\n", []string{`f:9:7: error: discoveryDetails: unknown key "permissionz"; did you mean "permissions"?`}},
		"harmless key":    {valid + "      usbBusFoldr: true\n", []string{`f:9:7: warning: discoveryDetails: unknown key "usbBusFoldr" is ignored; did you mean "usbBusFolder"?`}},
		"details twice":   {valid + "      udevRules: []\n", []string{`f:9:7: error: discoveryDetails: key "udevRules" is already set on line 8`}},
		"quoted details":  {head + "spec:\n  discoveryHandler: {name: udev, discoveryDetails: \"\\nusb: [{vendor: xyz}]\"}\n", []string{"f:5: error: spec.discoveryHandler.discoveryDetails: line 2, column 16: usb[0].vendor"}},
		"external":        {strings.Replace(valid, "name: udev", "name: Udev", 1), []string{`f:6: warning: spec.discoveryHandler.name: "Udev" is not built in, so it must be an external handler, and its details are not checked; did you mean "udev"?`}},
		"no spec":         {head, []string{"f:1: error: spec.discoveryHandler.name: is required"}},
		"bad name":        {strings.Replace(valid, "stick", "My_Stick", 1), []string{"f:3: error: metadata.name: Invalid value"}},
		"version":         {strings.Replace(valid, "/v0", "/v1", 1), []string{`f:1: error: apiVersion: is "akri.sh/v1"; it must be akri.sh/v0`}},
		"group":           {strings.Replace(valid, "akri.sh", "akri.io", 1), []string{`f:1: error: apiVersion: is "akri.io/v0"`}},
		"kind":            {strings.Replace(valid, "Configuration", "configuration", 1), []string{`f:2: error: kind: akri.sh has no kind "configuration"`}},
		"no kind":         {"a: b\n", []string{"f:1: error: the object has no kind"}},
		"another group":   {"apiVersion: serving.knative.dev/v1\nkind: Configuration\n", nil},
		"repeated key":    {"---\n" + valid + "  capacity: 1\n  capacity: 2\n", []string{`f:11: error: spec: not valid YAML: mapping key "capacity" already defined at line 10`}},
		"tab":             {valid + "---\na:\n\tb: c\n---\n" + head, []string{"f:11: error: not valid YAML: found character that cannot start any token; indent with spaces", "f:13: error: spec.discoveryHandler.name"}},
		"no-break space":  {strings.Replace(valid, "kind: ", "kind:\u00a0", 1), []string{"f:2: error: not valid YAML: could not find expected ':'; replace the line's no-break spaces"}},
		"fence":           {"```yaml\n" + valid, []string{"f:1: error: not valid YAML: found character that cannot start any token; remove the Markdown fence"}},
		"template":        {valid + "  brokerProperties: {{ .Values.x }}\n", []string{"f:9: error: spec.brokerProperties: not valid YAML: a key must be plain text; is this a template"}},
		"list":            {"kind: List\nitems:\n- kind: Pod\n- {apiVersion: akri.sh/v0, kind: Configuration, metadata: {name: a}}\n", []string{"f:4: error: spec.discoveryHandler.name: is required"}},
		"merge":           {valid + "  nodeSelector: &s {a: b}\n  brokerProperties: {<<: *s, c: d}\n", nil},
		"escape":          {valid + "  \"\\e[2J\": 1\n", []string{`f:9: error: spec.\x1b[2J: unknown field`}},
		"bomb":            {bomb(), []string{"f:1: error: the file's aliases stand for too much"}},
		"cycle":           {"kind: List\nitems: &a [{kind: List, items: *a}]\n", []string{"f:1: error: the document is nested more than 100"}},
		"large":           {strings.Repeat("#", manifest.MaxFileBytes+1), []string{"f: error: the file is larger than 16 MiB"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, got := check(t, c.source)
			if len(got) != len(c.want) {
				t.Fatalf("got %q, want %q", got, c.want)
			}
			for i := range got {
				if !strings.HasPrefix(got[i], c.want[i]) {
					t.Errorf("got %q, want %q", got[i], c.want[i])
				}
			}
		})
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	source := "# é\n" + valid + "--- # two\n" + valid + "      permissionz: rw\n"
	clean, want := check(t, source)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(source)
	if err != nil {
		t.Fatal(err)
	}
	for name, saved := range map[string]string{
		"BOM": "\ufeff" + source, "CRLF": strings.ReplaceAll(source, "\n", "\r\n"), "CR": strings.ReplaceAll(source, "\n", "\r"),
		"UTF-16": utf16, "NULs": source + "\x00\x00", "empty documents": source + "---\n---\n...\n",
	} {
		file, got := check(t, saved)
		if !reflect.DeepEqual(got, want) || len(file.Configurations) != 2 || !reflect.DeepEqual(file.Configurations[1].Object, clean.Configurations[1].Object) {
			t.Errorf("%s: got %q and %d Configurations, want %q", name, got, len(file.Configurations), want)
		}
	}
}

func TestObjectsAreThoseThatKubectlWouldSend(t *testing.T) {
	paths, _ := filepath.Glob(sysfstest.Input(t, "configurations/*.yaml"))
	if len(paths) == 0 {
		t.Fatal("there are no inputs")
	}
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var want api.Configuration
		if err := yaml.UnmarshalStrict(source, &want); err != nil {
			t.Fatal(err)
		}
		asJSON, err := yaml.YAMLToJSON(source)
		if err != nil {
			t.Fatal(err)
		}
		for _, form := range [][]byte{source, asJSON} {
			if file, _ := check(t, string(form)); !reflect.DeepEqual(file.Configurations[0].Object.Spec, want.Spec) {
				t.Errorf("%s: got %+v, want %+v", path, file.Configurations[0].Object.Spec, want.Spec)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{valid, valid + "      a: [\n", valid + "  brokerSpec: {brokerPodSpec: {a: [.inf, ~]}}\n", "kind: List\nitems: [&a {kind: Configuration, '': 1}, *a]",
		valid + "  brokerSpec: {brokerJobSpec: {template: {spec: {containers: [{resources: {limits: {'{{PLACEHOLDER}}': 1}}}]}}}}\n",
		valid + "---\nkind: Deployment\nspec: {replicas: 2, strategy: {rollingUpdate: {maxSurge: 1}}, template: {spec: {containers: [{resources: {limits: {akri.sh/stick: 1}}}]}}}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		for _, problem := range told(t, source) {
			if strings.ContainsAny(problem, "\x1b\n\r") {
				t.Errorf("%q has a control character", problem)
			}
		}
	})
}

func TestConfigurationsThatWouldFillTheMemoryAreRefused(t *testing.T) {
	large := valid + "  allowedNamespaces: [&a " + strings.Repeat("x", 10<<10) + strings.Repeat(", *a", 2000) + "]\n"
	if _, problems := check(t, large); len(problems) != 1 || !strings.Contains(problems[0], "the Configuration is too large") {
		t.Errorf("one gives %.300q", problems)
	}
	file := filepath.Join(t.TempDir(), "large.yaml")
	if err := os.WriteFile(file, []byte(large), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := validate.Files([]string{file, file, file}, nil, nil, nil); err == nil || !strings.Contains(err.Error(), "more than 48 MiB") {
		t.Errorf("three give %v", err)
	}
}
