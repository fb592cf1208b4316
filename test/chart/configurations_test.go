//go:build e2e

package chart

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/kubectl"
	"github.com/petiole/petiole/pkg/api"
)

func TestRenderedConfigurationsPassValidate(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{"--values", "testdata/configurations.yaml"},
		{"--values", "testdata/akri.yaml", "--set", `udev.configuration.discoveryDetails.udevRules={KERNEL=="null"}`, "--set", "custom.configuration.discoveryHandlerName=path",
			"--set", "custom.configuration.discoveryDetails=paths: [/dev/null]"},
		{"--set", `udev.configuration.discoveryDetails.usb[0].vendor=10c4`, "--set", "custom.configuration.discoveryHandlerName=path",
			"--set", "custom.configuration.discoveryDetails=paths: [/dev/null]"},
	} {
		for _, handler := range []string{"udev", "onvif", "opcua", "debugEcho", "custom"} {
			args = append(args, "--set", handler+".configuration.enabled=true")
		}
		text, err := template(t, "", args...)
		must(t, err)
		var output strings.Builder
		code := kubectl.Run(t.Context(), []string{"validate", "-f", "-"}, kubectl.Streams{In: strings.NewReader(text), Out: &output, Err: &output})
		if code != 0 || !strings.Contains(output.String(), "5 Configurations checked: 0 errors, 0 warnings") {
			t.Errorf("%v: exit code %d:\n%s", args, code, &output)
		}
	}
}

func TestValuesReachTheConfigurations(t *testing.T) {
	t.Parallel()
	const udev, pod = "Configuration/with.dots", ".spec.brokerSpec.brokerPodSpec"
	render(t, read(t, "testdata/configurations.yaml")).expect(t, []expectation{
		{udev, ".spec['containerPath', 'minDevices', 'brokerProperties']", `/dev/stick 1 {"FAST":"true","SERIAL":"20240101","WIDTH":"1280"}`},
		{udev, pod + ".containers[0]['name', 'image', 'env', 'envFrom']",
			`with-dots-broker example.com/broker:20240101 [{"name":"PORT","value":"8083"}] [{"configMapRef":{"name":"settings"}},{"secretRef":{"name":"login"}}]`},
		{udev, pod + "..runAsUser", "1000"},
		{udev, pod + ".imagePullSecrets[*].name", "pull"},
		{"Configuration/akri-onvif", ".spec.brokerSpec.brokerJobSpec.backoffLimit", "0"},
		{"Configuration/akri-onvif", ".spec.discoveryHandler.discoveryProperties[*].name", "username_default password_default"},
		{"Configuration/akri-onvif", ".spec.instanceServiceSpec", ""},
		{"Configuration/akri-debug-echo", ".spec.capacity", "0"},
		{"Configuration/akri-custom", ".spec.discoveryHandler.discoveryDetails", "paths: [/dev/fuse]  # {{ untouched }}\n"},
	}...)
	render(t, "debugEcho: {configuration: {enabled: true, pullPolicy: Never, brokerPod: {image: {repository: b}}}}").expect(t,
		expectation{"Configuration/akri-debug-echo", pod + "..imagePullPolicy", "Never"})
	for _, key := range []string{"securityContext", "podSecurityContext"} {
		render(t, "debugEcho: {configuration: {enabled: true, createInstanceServices: false, brokerPod: {image: {repository: b}, "+key+": {runAsUser: 0}}}}").expect(t,
			expectation{"Configuration/akri-debug-echo", pod + "..runAsNonRoot", "false"},
			expectation{"Configuration/akri-debug-echo", pod + "..runAsUser", "0"},
			expectation{"Configuration/akri-debug-echo", ".spec.instanceServiceSpec", ""})
	}
}

// brokerOf returns the pod of a Configuration's broker, and the Job around it if there is one.
func brokerOf(t *testing.T, spec api.ConfigurationSpec) (job batchv1.JobSpec) {
	if raw := spec.BrokerSpec.BrokerJobSpec; raw != nil {
		return decode[batchv1.JobSpec](t, string(raw.Raw))
	}
	job.Template.Spec = decode[corev1.PodSpec](t, string(spec.BrokerSpec.BrokerPodSpec.Raw))
	return job
}

// These inputs are what Akri's chart renders.
func TestTheSameValuesGiveAkrisConfigurations(t *testing.T) {
	t.Parallel()
	const small = "resources: {memoryRequest: 10Mi, cpuRequest: 10m, memoryLimit: 30Mi, cpuLimit: 29m}"
	for input, values := range map[string]string{
		"05-helm-udev-video-broker": `udev: {configuration: {enabled: true, name: akri-udev-video, brokerProperties: {FORMAT: JPEG, RESOLUTION_WIDTH: 1280},
  discoveryDetails: {groupRecursive: false, permissions: rwm, udevRules: ['KERNEL=="video[0-9]*", ENV{ID_V4L_CAPABILITIES}==":capture:"']},
  brokerPod: {image: {repository: example.com/video-broker}, securityContext: {privileged: true}, ` + small + `}}}`,
		"11-helm-opcua-broker": `opcua: {configuration: {enabled: true, name: akri-opcua-monitoring, mountCertificates: true,
  brokerProperties: {IDENTIFIER: Boiler_Temperature, NAMESPACE_INDEX: 2}, discoveryDetails: {applicationNames: {action: Exclude, items: []},
  discoveryUrls: ["opc.tcp://192.0.2.20:50000/", "opc.tcp://plc2.example.com:53530/OPCUA/SimulationServer"]},
  brokerPod: {image: {repository: example.com/opcua-broker}, resources: {memoryRequest: 76Mi, cpuRequest: 9m, memoryLimit: 200Mi, cpuLimit: 30m}}}}`,
		"12-helm-debugecho-job": `debugEcho: {configuration: {enabled: true,
  brokerJob: {image: {repository: example.com/busybox}, command: [sh, -c, echo $DEBUG_ECHO_DESCRIPTION], ` + small + `}}}`,
	} {
		normal := func(text string) string {
			spec := decode[api.Configuration](t, text).Spec
			details, err := yaml.YAMLToJSON([]byte(spec.DiscoveryHandler.DiscoveryDetails))
			must(t, err)
			broker := brokerOf(t, spec)
			// The one difference: brokers are restricted unless they ask otherwise.
			if main := &broker.Template.Spec.Containers[0]; main.SecurityContext != nil && main.SecurityContext.RunAsNonRoot != nil {
				main.SecurityContext = nil
			}
			spec.DiscoveryHandler.DiscoveryDetails, spec.BrokerSpec = string(details), nil
			return asYAML(t, spec) + asYAML(t, broker)
		}
		akris := read(t, "../../testdata/inputs/configurations/"+input+".yaml")
		ours := render(t, values)["Configuration/"+decode[api.Configuration](t, akris).Name]
		if got, want := normal(asYAML(t, ours)), normal(akris); got != want {
			t.Errorf("%s:\n%s", input, difference(want, got))
		}
	}
}
