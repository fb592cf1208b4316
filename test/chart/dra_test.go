//go:build e2e

package chart

import "testing"

func TestAllocationReachesTheConfiguration(t *testing.T) {
	t.Parallel()
	for _, allocation := range []string{"", "DevicePlugin", "DRA"} {
		render(t, "debugEcho: {configuration: {enabled: true, allocation: '"+allocation+"'}}").expect(t,
			expectation{"Configuration/akri-debug-echo", ".spec.allocation", allocation})
	}
}

func TestThePluginsRegistryFollowsTheKubeletsRoot(t *testing.T) {
	t.Parallel()
	const path = `.spec.template.spec.volumes[?(@.name=="plugins-registry")].hostPath.path`
	for values, want := range map[string]string{
		"{}":                    "/var/lib/kubelet/plugins_registry",
		"kubernetesDistro: k0s": "/var/lib/k0s/kubelet/plugins_registry",
		"agent: {host: {kubeletPodResources: /data/pod-resources/}}":           "/data/plugins_registry",
		"{kubernetesDistro: k0s, agent: {host: {kubeletPluginsRegistry: /r}}}": "/r",
	} {
		render(t, values).expect(t, expectation{"DaemonSet/petiole-agent", path, want})
	}
}
