//go:build e2e

package chart

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/kubectl"
	"github.com/petiole/petiole/pkg/api"
)

const list = `
udev: {configuration: {enabled: true, discoveryDetails: {udevRules: ['KERNEL=="null"']}}}
configurations:
  - name: zigbee
    namespace: home
    labels: {floor: 1}
    spec:
      discoveryHandler: {name: udev, discoveryDetails: {usb: [{vendor: "0403", product: "6001"}]}}
      containerPath: /dev/zigbee
      brokerProperties: {BAUD: 115200, SERIAL: 20240101}
  - {name: zwave, spec: {capacity: 0, discoveryHandler: {name: udev, discoveryDetails: "usb: [{vendor: 0658, product: 0200}] # {{ untouched }}"}}}
  - {name: fuse, spec: {discoveryHandler: {name: path, discoveryDetails: {paths: [/dev/fuse]}}}}
  - {name: printers, spec: {discoveryHandler: {name: mdns, discoveryDetails: {serviceTypes: [_ipp._tcp]}}}}
  - {name: cameras, spec: {discoveryHandler: {name: onvif, discoveryDetails: {}}}}
`

func TestTheListTakesAnyHandler(t *testing.T) {
	t.Parallel()
	text, err := template(t, list)
	must(t, err)
	parse(t, text).expect(t, []expectation{
		{"Configuration/zigbee", ".metadata.namespace", "home"},
		{"Configuration/zigbee", ".metadata.labels.floor", "1"},
		{"Configuration/zigbee", ".spec['containerPath', 'brokerProperties']", `/dev/zigbee {"BAUD":"115200","SERIAL":"20240101"}`},
		{"Configuration/zigbee", ".spec.discoveryHandler.discoveryDetails", "usb:\n- product: \"6001\"\n  vendor: \"0403\"\n"},
		{"Configuration/zwave", ".metadata.namespace", home},
		{"Configuration/zwave", ".spec.capacity", "0"},
		{"Configuration/zwave", ".spec.discoveryHandler.discoveryDetails", "usb: [{vendor: 0658, product: 0200}] # {{ untouched }}"},
	}...)
	var output strings.Builder
	code := kubectl.Run(t.Context(), []string{"validate", "-f", "-"}, kubectl.Streams{In: strings.NewReader(text), Out: &output, Err: &output})
	if code != 0 || !strings.Contains(output.String(), "6 Configurations checked: 0 errors, 0 warnings") {
		t.Errorf("exit code %d:\n%s", code, &output)
	}
}

func TestTheListLeavesASpecAsItIs(t *testing.T) {
	t.Parallel()
	want := parse(t, read(t, "../../examples/cameras.yaml"))["Configuration/cameras"]
	spec, err := yaml.YAMLToJSON([]byte(asYAML(t, decode[api.Configuration](t, asYAML(t, want)).Spec)))
	must(t, err)
	values := "configurations: [{name: cameras, spec: " + string(spec) + "}]"
	if got, want := field(t, render(t, values)["Configuration/cameras"], ".spec"), field(t, want, ".spec"); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if text := notes(t, values+"\ncontroller: {enabled: false}"); !strings.Contains(text, "The brokers of cameras will not run") {
		t.Errorf("without the controller, the notes are:\n%s", text)
	}
}

func TestMistakesInTheListAreRefusedByName(t *testing.T) {
	t.Parallel()
	const onvif = "spec: {discoveryHandler: {name: onvif}"
	for items, want := range map[string]string{
		"[{" + onvif + "}}]": "name",
		"[{name: a}]":        "spec",
		"[{name: a, capacity: 1, " + onvif + "}}]": "capacity",
		"[{name: a, " + onvif + ", Capacity: 1}}]": `configurations[0].spec: a Configuration's spec has no field "Capacity"`,

		"[{name: a, " + onvif + "}}, {name: a, " + onvif + "}}]":                        "configurations[0] and configurations[1] are both named",
		"[{name: akri-onvif, " + onvif + "}}]\nonvif: {configuration: {enabled: true}}": "onvif.configuration and configurations[0] are both named",
		"[{name: a, " + onvif + "}}]\nnamespaces: [home]":                               "set configurations[0].namespace",
		"[{name: a, " + onvif + ", allocation: DRA}}]\ncontroller: {enabled: false}":    "needs controller.enabled",

		"[{name: a, spec: {discoveryHandler: {name: udev, discoveryDetails: {usb: [{vendor: 0403}]}}}}]": "vendor",
	} {
		if _, err := template(t, "configurations: "+items); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", items, err, want)
		}
	}
}
