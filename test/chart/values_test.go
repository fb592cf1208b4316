//go:build e2e

package chart

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/testkit/manualtest"
)

func TestMistakesAreRefusedByName(t *testing.T) {
	t.Parallel()
	const udev = "udev: {configuration: {enabled: true, discoveryDetails: {udevRules: ['KERNEL==\"null\"']}, "
	for values, want := range map[string]string{
		"agnet: {}":                                                                   "agnet",
		"agent: {nodeSelector: {a: b}}":                                               "nodeSelector",
		"agent: {resources: {requests: {cpu: 1}}}":                                    "requests",
		"agent: {resources: {memoryLimit: 64MB}}":                                     "memoryLimit",
		"agent: {securityContext: {selinux: {}}}":                                     "selinux",
		"agent: {host: {kubeletPodResources: var}}":                                   "kubeletPodResources",
		"agent: {hostNetwork: 'false'}":                                               "hostNetwork",
		"agent: {podLabels: {app.kubernetes.io/name: x}}":                             "cannot be changed",
		"image: {tag: 1.10}":                                                          "tag",
		"image: {tag: 1.0}":                                                           "in quotes",
		"custom: {discovery: {enabled: true, image: {repository: h, tag: 2.0}}}":      "in quotes",
		udev + "brokerPod: {image: {repository: 'example.com:5000/b:1', tag: '2'}}}}": "has a tag",
		udev + `brokerProperties: {A: "it\u0092s"}}}`:                                 "Configuration akri-udev has a control character",
		udev + `brokerProperties: {A: "a\u0085b"}}}`:                                  "Configuration akri-udev has a control character",
		`debugEcho: {configuration: {enabled: true, discoveryDetails: {descriptions: ["\u007f"]}}}`: "discoveryDetails has a control character",
		udev + "name: a}}\nonvif: {configuration: {enabled: true, name: a}}":                        "both named",
		udev + "allocation: dra}}":                                            "allocation",
		udev + "allocation: DRA}}\ncontroller: {enabled: false}":              "needs controller.enabled",
		"kubernetesDistro: k9s":                                               "kubernetesDistro",
		"namespaces: ['a,b']":                                                 "namespaces",
		`allowedDomains: ["a'] || true || ['"]`:                               "allowedDomains",
		"udev: {configuration: {enabled: true}}":                              "set udev.configuration.discoveryDetails.udevRules",
		"udev: {configuration: {discoveryDetails: {udevRule: []}}}":           "udevRule",
		"udev: {configuration: {discoveryDetails: {usb: [{vendor: 0403}]}}}":  "vendor",
		udev + "extraSpec: {containerpath: /dev/x}}}":                         `no field "containerpath"`,
		udev + "name: other}}\nnamespaces: [home]":                            "which is not served",
		"custom: {configuration: {enabled: true}}":                            "set custom.configuration.discoveryHandlerName",
		"custom: {discovery: {enabled: true}}":                                "set custom.discovery.image.repository",
		"controller: {onlyOnControlPlane: true, affinity: {podAffinity: {}}}": "not both",
	} {
		if _, err := template(t, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", values, err, want)
		}
	}
}

// A section whose lines are all commented out is null, and Helm then drops its defaults.
func TestEmptySectionsAndWindowsFilesAreTheDefaults(t *testing.T) {
	t.Parallel()
	want := asYAML(t, render(t, ""))
	for _, values := range []string{
		"\uFEFFagent:\r\n  # port: 1\r\ncontroller:\r\nlog:\r\nrbac:\r\nadmissionPolicies:\r\nprometheus:\r\nudev:\r\ndebugEcho:\r\ncustom:\r\nnamespaces:\r\n",
		"agent: {host: null, resources: null, securityContext: null, env: null, tolerations: null}\nudev: {configuration: null}\nimage: {tag: null}",
	} {
		if got := asYAML(t, render(t, values)); got != want {
			t.Errorf("%q:\n%s", values, difference(want, got))
		}
	}
}

func ignoredValues(t *testing.T) (paths []string) {
	for _, group := range decode[[]struct {
		Why    string
		Values []string
	}](t, read(t, chart+"/ignored-values.yaml")) {
		paths = append(paths, group.Values...)
	}
	return paths
}

// notes renders NOTES.txt inside an object of a copy of the chart, since Helm 3 shows it only with a cluster.
func notes(t *testing.T, values string) string {
	t.Helper()
	directory := filepath.Join(t.TempDir(), "chart")
	_, err := run(t, "", "cp", "-rL", chart, directory)
	must(t, err)
	write(t, directory, "templates/shown.yaml", "kind: Notes\n"+`text: {{ include "petiole/templates/NOTES.txt" . | toJson }}`)
	output, err := run(t, values, tool("helm"), "template", directory, "--values", "-", "--show-only", "templates/shown.yaml")
	must(t, err)
	return field(t, parse(t, output)["Notes/"], ".text")
}

func TestAkrisValuesAreAcceptedAndTheIgnoredOnesNamed(t *testing.T) {
	t.Parallel()
	text := notes(t, read(t, "testdata/akri.yaml"))
	for _, path := range ignoredValues(t) {
		if !strings.Contains(text, " "+path+",") && !strings.Contains(text, " "+path+":") {
			t.Errorf("the notes do not name %s:\n%s", path, text)
		}
	}
	if !strings.Contains(text, "The agent is privileged") || !strings.Contains(text, "The agent has a limit") {
		t.Errorf("the notes do not warn of what Akri's values do to the agent:\n%s", text)
	}
	if text := notes(t, ""); !strings.Contains(text, "kubectl get") || strings.Contains(text, "ignored") || strings.Contains(text, "WARNING") {
		t.Errorf("the defaults have the notes:\n%s", text)
	}
}

type schema struct {
	Ref         string `json:"$ref"`
	Properties  map[string]schema
	Definitions map[string]schema
}

// So no value is accepted and then dropped in silence, and none is missing from the reference.
func TestTheSchemaHasOnlyWhatIsDocumentedOrIgnored(t *testing.T) {
	t.Parallel()
	var root schema
	must(t, json.Unmarshal([]byte(read(t, chart+"/values.schema.json")), &root))
	defaults, err := yaml.YAMLToJSON([]byte(read(t, chart+"/values.yaml")))
	must(t, err)
	// Helm gives every subchart the value global.
	exempt := append(ignoredValues(t), "global")

	var walk func(prefix string, node schema, documented json.RawMessage)
	walk = func(prefix string, node schema, documented json.RawMessage) {
		if name, found := strings.CutPrefix(node.Ref, "#/definitions/"); found {
			node = root.Definitions[name]
		}
		// The handlers' own pages have their details.
		if node.Properties == nil || strings.HasSuffix(prefix, ".discoveryDetails.") {
			return
		}
		var keys map[string]json.RawMessage
		must(t, json.Unmarshal(documented, &keys))
		for _, key := range slices.Sorted(maps.Keys(node.Properties)) {
			switch value, found := keys[key]; {
			case found == slices.Contains(exempt, prefix+key):
				t.Errorf("%s%s must be in exactly one of values.yaml and ignored-values.yaml", prefix, key)
			case found:
				walk(prefix+key+".", node.Properties[key], value)
			}
		}
	}
	walk("", root, defaults)
}

func TestTheManualsValuesRender(t *testing.T) {
	t.Parallel()
	count := 0
	for _, block := range manualtest.Blocks(t) {
		if strings.HasPrefix(block.Text, "# values.yaml\n") {
			count++
			if _, err := template(t, block.Text); err != nil {
				t.Errorf("%s:%d: %v", block.Page, block.Line, err)
			}
		}
	}
	if count == 0 {
		t.Error("the manual shows no values")
	}
}
