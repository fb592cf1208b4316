//go:build e2e

package chart

import (
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/petiole/petiole/test/lab"
)

const (
	agent      = "DaemonSet/petiole-agent"
	controller = "Deployment/petiole-controller"
	replug     = "DaemonSet/petiole-replug"
	partOf     = "app.kubernetes.io/part-of"
)

// withoutReleaseLabels removes what the chart adds to every object.
func withoutReleaseLabels(object *unstructured.Unstructured) *unstructured.Unstructured {
	labels := object.GetLabels()
	for _, key := range []string{"app.kubernetes.io/managed-by", "helm.sh/chart"} {
		delete(labels, key)
	}
	if len(labels) == 0 {
		labels = nil
	}
	object.SetLabels(labels)
	return object
}

func TestTheDefaultsAreThePlainManifests(t *testing.T) {
	t.Parallel()
	text, err := run(t, "", tool("kubectl"), "kustomize", deploy)
	must(t, err)
	plain, charted := parse(t, text), render(t, "", "--namespace", lab.AgentNamespace, "--include-crds")
	// An uninstall deletes all that is not kept by the policy, or the policy itself.
	for key, object := range plain {
		kept := object.GetLabels()["akri.sh/keep"] == "true" || object.GetName() == "petiole-keep"
		if labelled := object.GetLabels()[partOf] == "petiole"; labelled == kept {
			t.Errorf("%s has the label %s: %v", key, partOf, labelled)
		}
	}
	maps.DeleteFunc(plain, func(_ string, object *unstructured.Unstructured) bool {
		return object.GetKind() == "Namespace" || object.GetName() == "petiole-keep"
	})
	names := func(all objects) string { return strings.Join(slices.Sorted(maps.Keys(all)), "\n") }
	if got, want := names(charted), names(plain); got != want {
		t.Fatalf("link each plain manifest into deploy/chart/manifests:\n%s", difference(want, got))
	}
	// Kustomize adds empty lines to folded text.
	normal := func(object *unstructured.Unstructured) string {
		return strings.ReplaceAll(asYAML(t, withoutReleaseLabels(object)), "\n\n", "\n")
	}
	for key := range plain {
		if want, got := normal(plain[key]), normal(charted[key]); got != want {
			t.Errorf("%s differs:\n%s", key, difference(want, got))
		}
	}
}

func TestNothingStaysInThePlainNamespace(t *testing.T) {
	t.Parallel()
	// YAML would read this name as a number.
	for key, object := range render(t, "", "--namespace", "123") {
		namespace, found, err := unstructured.NestedString(object.Object, "metadata", "namespace")
		if text := asYAML(t, object); strings.Contains(text, lab.AgentNamespace) || err != nil || found && namespace != "123" {
			t.Errorf("%s: %v\n%s", key, err, text)
		}
	}
}

// field evaluates a JSONPath, in which POD and MAIN stand for a workload's pod and its container.
func field(t *testing.T, object *unstructured.Unstructured, path string) string {
	t.Helper()
	if object == nil {
		return "no such object"
	}
	query := jsonpath.New(path).AllowMissingKeys(true)
	must(t, query.Parse("{"+strings.NewReplacer("POD", ".spec.template.spec", "MAIN", ".spec.template.spec.containers[0]").Replace(path)+"}"))
	var text strings.Builder
	must(t, query.Execute(&text, object.Object))
	return text.String()
}

type expectation struct{ object, path, want string }

func (all objects) expect(t *testing.T, expectations ...expectation) {
	t.Helper()
	for _, e := range expectations {
		if got := field(t, all[e.object], e.path); got != e.want {
			t.Errorf("%s %s is %s, want %s", e.object, e.path, got, e.want)
		}
	}
}

func hostPath(volume, want string) expectation {
	return expectation{agent, `POD.volumes[?(@.name=="` + volume + `")].hostPath.path`, want}
}

func absent(object string) expectation { return expectation{object, "", "no such object"} }

func domains(want string) expectation {
	return expectation{"ValidatingAdmissionPolicy/petiole-agent-nodes", `.spec.variables[?(@.name=="allowedDomains")].expression`, want}
}

func TestValuesReachTheObjects(t *testing.T) {
	t.Parallel()
	const base, plugins = "--host-root=/host --listen=:9743 --allowed-domains=", "/var/lib/kubelet/device-plugins"
	for values, expectations := range map[string][]expectation{
		`{image: {repository: example.com/p, tag: 20240101, pullPolicy: Never}, imagePullSecrets: [{name: s}], agent: {image: {repository: akri}}}`: {
			{agent, "MAIN['image', 'imagePullPolicy']", "example.com/p:20240101 Never"},
			{controller, "MAIN.image", "example.com/p:20240101"},
			{replug, "MAIN.image", "example.com/p:20240101"},
			{controller, "POD.imagePullSecrets[*].name", "s"},
		},
		`image: {digest: "sha256:` + strings.Repeat("a", 64) + `"}`: {{agent, "MAIN.image", "petiole.local/petiole:dev@sha256:" + strings.Repeat("a", 64)}},
		`{allowedDomains: [a.example, b.example], namespaces: [one, two], log: {level: debug, format: json}}`: {
			{agent, "MAIN.args[*]", base + "a.example,b.example --log-format=json --log-level=debug --namespaces=one,two"},
			{controller, "MAIN.args[*]", "--listen=:9744 --deployment=petiole-controller --log-format=json --log-level=debug --namespaces=one,two"},
			{replug, "MAIN.args[*]", "--host-root=/host --log-format=json --log-level=debug"},
			domains("['a.example', 'b.example']"),
		},
		`allowedDomains: []`: {{agent, "MAIN.args[*]", base}, domains("[]")},
		`agent: {port: 19743, referenceNamespaces: [a, b], replaceHandlers: [onvif], namespacedNames: true, nodePatch: false,
  probeInterval: 1m, outageGrace: 5s, extraArgs: [--no-inotify]}`: {
			{agent, "MAIN.args[1]", "--listen=:19743"},
			{agent, "MAIN.args[3:]", "--namespaced-names=true --no-node-patch=true --outage-grace=5s --probe-interval=1m " +
				"--reference-namespaces=a,b --replace-handlers=onvif --no-inotify"},
			{agent, "MAIN.ports[*].containerPort", "19743"},
		},
		`kubernetesDistro: k3s`:      {hostPath("device-plugins", plugins), hostPath("pod-resources", "/var/lib/kubelet/pod-resources")},
		`kubernetesDistro: talos`:    {hostPath("device-plugins", plugins), hostPath("pod-resources", "/var/lib/kubelet/pod-resources")},
		`kubernetesDistro: k0s`:      {hostPath("device-plugins", plugins), hostPath("pod-resources", "/var/lib/k0s/kubelet/pod-resources")},
		`kubernetesDistro: microk8s`: {hostPath("device-plugins", plugins), hostPath("pod-resources", "/var/snap/microk8s/common/var/lib/kubelet/pod-resources")},
		`{kubernetesDistro: k0s, agent: {host: {kubeletDevicePlugins: /a, kubeletPodResources: /b, discoveryHandlers: /c, udev: /d, state: /e}},
  custom: {discovery: {enabled: true, name: mine, image: {repository: h}, useNetworkConnection: true, hostNetwork: true, nodeSelectors: {a: b}}}}`: {
			hostPath("device-plugins", "/a"), hostPath("pod-resources", "/b"), hostPath("handlers", "/c"), hostPath("udev", "/d"), hostPath("state", "/e"),
			{"DaemonSet/mine-daemonset", "POD.volumes[*].hostPath.path", "/c"},
			{"DaemonSet/mine-daemonset", "MAIN.env[*].name", "DISCOVERY_HANDLERS_DIRECTORY POD_IP"},
			{"DaemonSet/mine-daemonset", "POD['hostNetwork', 'nodeSelector']", `true {"a":"b","kubernetes.io/os":"linux"}`},
		},
		`agent: {hostNetwork: false, dnsPolicy: Default, maxUnavailable: 25%, priorityClassName: p, nodeSelectors: {worker: true},
  tolerations: [{key: k, operator: Exists}], affinity: {nodeAffinity: {}}, podLabels: {team: a}, podAnnotations: {port: 9743}, env: {GOGC: 50},
  resources: {memoryRequest: 1Gi, memoryLimit: 2Gi, cpuRequest: 1, cpuLimit: 1.5}, securityContext: {seLinuxOptions: {type: spc_t}},
  extraVolumes: [{name: x, emptyDir: {}}], extraVolumeMounts: [{name: x, mountPath: /x}]}`: {
			{agent, "POD['hostNetwork', 'dnsPolicy', 'priorityClassName', 'nodeSelector', 'tolerations', 'affinity']",
				`Default p {"kubernetes.io/os":"linux","worker":"true"} [{"key":"k","operator":"Exists"}] {"nodeAffinity":{}}`},
			{replug, "POD['priorityClassName', 'nodeSelector', 'tolerations']", `p {"kubernetes.io/os":"linux","worker":"true"} [{"key":"k","operator":"Exists"}]`},
			{replug, "MAIN.resources.requests.memory", "8Mi"},
			{agent, "MAIN..httpGet.host", ""},
			{agent, ".spec.updateStrategy.rollingUpdate", `{"maxSurge":0,"maxUnavailable":"25%"}`},
			{agent, ".spec.template.metadata.labels.team", "a"},
			{agent, ".spec.template.metadata.annotations", `{"port":"9743"}`},
			{agent, "MAIN.env[-1]", `{"name":"GOGC","value":"50"}`},
			{agent, "MAIN.resources.requests", `{"cpu":"1","memory":"1Gi"}`},
			{agent, "MAIN.resources.limits.cpu", "1.5"},
			{agent, "MAIN.securityContext['seLinuxOptions', 'readOnlyRootFilesystem']", `{"type":"spc_t"} true`},
			{agent, "POD.volumes[-1].name", "x"}, {agent, "MAIN.volumeMounts[-1].mountPath", "/x"},
		},
		`agent: {securityContext: {privileged: true}}`: {{agent, "MAIN.securityContext", `{"privileged":true}`}},
		`agent: {allowDebugEcho: true}`:                {{agent, "MAIN.env[-1]", `{"name":"DEBUG_ECHO_INSTANCES_SHARED","value":"true"}`}},
		`agent: {allowDebugEcho: true, env: {DEBUG_ECHO_INSTANCES_SHARED: false}}`: {
			{agent, `MAIN.env[?(@.name=="DEBUG_ECHO_INSTANCES_SHARED")].value`, "false"},
		},
		`agent: {podAnnotations: {a: "x\n---\nkind: Other\n"}}`: {{agent, ".spec.template.metadata.annotations.a", "x\n---\nkind: Other\n"}},
		`custom: {discovery: {enabled: true, image: {repository: "example.com:5000/h:1.2"}}}`: {
			{"DaemonSet/akri-custom-discovery-daemonset", "MAIN.image", "example.com:5000/h:1.2"},
		},
		`debugEcho: {configuration: {enabled: true, shared: false}}`: {
			{agent, "MAIN.env[-1]", `{"name":"DEBUG_ECHO_INSTANCES_SHARED","value":"false"}`},
		},
		`controller: {replicas: 0, allowOnControlPlane: false, tolerations: [{key: k}]}`: {
			{controller, ".spec.replicas", "0"},
			{controller, "POD.tolerations[*].key", "node.kubernetes.io/unreachable node.kubernetes.io/not-ready k"},
		},
		`replug: {enabled: false}`:               {absent(replug), absent("NetworkPolicy/petiole-replug"), {agent, ".kind", "DaemonSet"}},
		`controller: {onlyOnControlPlane: true}`: {{controller, "POD.affinity..key", "node-role.kubernetes.io/control-plane"}},
		`{controller: {enabled: false}, admissionPolicies: {enabled: false}, prometheus: {enabled: true, rules: {enabled: true}}}`: {
			absent(controller), absent("ClusterRole/petiole-controller"), absent("PodMonitor/petiole-controller"),
			absent("ValidatingAdmissionPolicy/petiole-tenants"), absent("ValidatingAdmissionPolicyBinding/petiole-agent-nodes"),
			{"PrometheusRule/petiole", ".spec.groups[*].name", "petiole-agent"},
		},
		`{agent: {enabled: false}, rbac: {enabled: false}}`: {
			absent(agent), absent(replug), absent("ClusterRoleBinding/petiole-agent"), absent("Role/petiole-controller"),
			{"ServiceAccount/petiole-controller", ".metadata.namespace", home},
		},
		`prometheus: {enabled: true, interval: 1m, labels: {release: r}}`: {
			{"PodMonitor/petiole-agent", ".spec.podMetricsEndpoints[0]['port', 'interval']", "metrics 1m"},
			{"PodMonitor/petiole-agent", ".spec..targetLabel", "node"},
			{"PodMonitor/petiole-controller", ".spec.selector.matchLabels", `{"app.kubernetes.io/name":"petiole-controller"}`},
			{"PodMonitor/petiole-controller", ".metadata.labels.release", "r"},
			absent("PrometheusRule/petiole"), absent("ConfigMap/petiole-dashboard"),
		},
	} {
		t.Run("", func(t *testing.T) {
			t.Log(values)
			all := render(t, values)
			all.expect(t, expectations...)
			for _, object := range all {
				switch object.GetKind() {
				case "DaemonSet":
					decode[appsv1.DaemonSet](t, asYAML(t, object))
				case "Deployment":
					decode[appsv1.Deployment](t, asYAML(t, object))
				}
			}
		})
	}
}
