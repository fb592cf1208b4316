package migrate

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/testkit/apitest"
)

func udev(details string) string {
	return fmt.Sprintf(`discoveryHandler: {name: udev, discoveryDetails: %q}`, details)
}

func TestReportNamesWhatWouldChange(t *testing.T) {
	simulate(t, func(w *world) {
		w.put(configurationKind, "plant/fine", "spec: {"+udev(`udevRules: ['KERNEL=="null"']`)+"}")
		equal(t, "findings", w.report().Findings, "[]")
		time.Sleep(time.Minute)

		for name, spec := range map[string]string{
			"lab/fine":       echo,
			"plant/empty":    udev(`udevRules: ['']`),
			"plant/garbled":  `capacity: many`,
			"plant/grouped":  udev(`{groupRecursive: true, udevRules: ['KERNEL=="a", ENV{A}=="1", ENV{B}=="2"', 'KERNELS=="*:1.1"']}`),
			"plant/cams":     `discoveryHandler: {name: onvif, discoveryDetails: "ipAddresses: {items: [192.0.2.0/24]}"}, brokerSpec: {brokerPodSpec: {}}`,
			"plant/plc":      `discoveryHandler: {name: opcua, discoveryDetails: "opcuaDiscoveryMethod: {standard: {discoveryUrls: ['opc.tcp://plc/']}}"}`,
			"plant/external": `discoveryHandler: {name: http}, brokerSpec: {brokerPodSpec: {contaners: []}}`,
		} {
			w.put(configurationKind, name, "spec: {"+spec+"}")
		}
		for _, name := range []string{"cams-1", "cams-2"} {
			w.put(instanceKind, "plant/"+name, `spec: {configurationName: cams, shared: true, nodes: [a, b], brokerProperties: {ONVIF_DEVICE_UUID: u}, deviceUsage: {`+name+`-0: a}}`)
		}
		w.put(instanceKind, "lab/fine-1", `spec: {configurationName: fine, shared: true, nodes: [a]}`)
		w.pod("viewer", "a", "akri.sh/cams-1")

		report := w.report()
		w.expect(report, Blocker, "plant/empty", "an empty rule")
		w.expect(report, Blocker, "plant/garbled", "cannot be read")
		w.expect(report, Blocker, "plant/external", "contaners")
		w.expect(report, Blocker, "lab/fine", "DEBUG_ECHO_INSTANCES_SHARED=true")
		w.expect(report, Warning, "lab/fine", "must request lab.akri.sh/fine")
		w.expect(report, Warning, "plant/grouped", "udevRules[0]: Akri needs any one")
		w.expect(report, Warning, "plant/grouped", "udevRules[1]: Akri cannot use")
		w.expect(report, Warning, "plant/grouped", "groupRecursive")
		w.expect(report, Warning, "plant/cams", "(cams-1, cams-2)")
		w.expect(report, Warning, "plant/cams", "a whole range")
		w.expect(report, Warning, "plant/cams", "beyond the capacity of 1")
		w.expect(report, Warning, "plant/plc", "lack of a port")
		w.expect(report, Note, "plant/external", "external handler")
		w.expect(report, Note, "plant/cams-2", "no pod there needs")
		equal(t, "nodes", report.Nodes, "[{a akri akri 3 0 2} {b akri akri 2 0 0}]")
		equal(t, "next", report.Next, fixBlockers)
	})
}

func TestUsersOwnConfigurationsAreJudged(t *testing.T) {
	paths, err := filepath.Glob("../../../testdata/inputs/configurations/*.yaml")
	must(t, err)
	simulate(t, func(w *world) {
		for _, path := range paths {
			data, err := os.ReadFile(path)
			must(t, err)
			var object stored
			must(t, yaml.Unmarshal(data, &object))
			object.Meta.Namespace, object.Meta.Name = cmp.Or(object.Meta.Namespace, "default"), strings.TrimSuffix(filepath.Base(path), ".yaml")
			apitest.Put(w.server, apitest.Configurations, &object)
		}
		var blocked []string
		for _, finding := range w.report().Findings {
			if finding.Severity == Blocker {
				blocked = append(blocked, finding.Object)
			}
		}
		equal(t, "blocked", slices.Compact(blocked), "[Configuration default/14-legacy-protocol-field]")
	})
}

func TestReferencesNeedAllowing(t *testing.T) {
	simulate(t, func(w *world) {
		allowed := false
		w.server.Intercept(apitest.Match{Resource: reviewKind.plural}, func(reply http.ResponseWriter, _ *http.Request, _ http.Handler) {
			fmt.Fprintf(reply, `{"status":{"allowed":%t}}`, allowed)
		})
		refer := func(ref string) {
			w.put(configurationKind, "plant/cams", `spec: {discoveryHandler: {name: onvif, discoveryProperties: [{name: p, valueFrom: {secretKeyRef: {name: login, key: k, `+ref+`}}}]}}`)
		}
		refer("")
		w.expect(w.report(), Blocker, "plant/cams", "Akri reads default, and Petiole would read plant")
		refer("namespace: vault")
		w.expect(w.report(), Blocker, "plant/cams", "add vault to the agent's --reference-namespaces")
		w.daemonSet(petioleAgent, "", `nodeSelector: {akri.sh/agent: petiole}, serviceAccountName: sa, containers: [{command: [agent, --reference-namespaces], args: ["x,vault"]}]`)
		w.expect(w.report(), Blocker, "plant/cams", "kubectl -n vault create rolebinding petiole-references --clusterrole petiole-references --serviceaccount system:sa")
		allowed = true
		equal(t, "findings", w.report().Findings, "[]")
		equal(t, "reads of Secrets", w.server.Count(apitest.Match{Resource: secretKind.plural}), 0)
	})
}

func TestStepsFollowTheGuide(t *testing.T) {
	simulate(t, func(w *world) {
		const rendered = "---\n# Source: x\nkind: Configuration\nmetadata: {name: akri-udev}\n---\nkind: ValidatingWebhookConfiguration\nmetadata: {name: renamed}\n"
		w.release(9, rendered, "pre-delete")
		w.put(crdKind, "instances.akri.sh", `spec: {versions: [{name: v0}]}`)
		w.daemonSet(akriAgent, ofAkrisRelease, `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
			{matchExpressions: [{key: x, operator: Exists}]}, {matchExpressions: [{key: x, operator: DoesNotExist}]}]}}}`)
		w.server.Delete(daemonSetKind.plural, key("system/"+petioleAgent))
		w.put(deploymentKind, "system/controller", `metadata: {`+ofAkrisRelease+`}, spec: {replicas: 1, template: {metadata: {labels: {`+nameLabel+`: akri-controller}}}}`)
		w.put(configurationKind, "system/akri-udev", `metadata: {`+ofAkrisRelease+`}, spec: {`+udev(`udevRules: ['KERNEL=="null"']`)+`}`)
		w.put(configurationKind, "plant/theirs", `metadata: {annotations: {meta.helm.sh/release-name: app, meta.helm.sh/release-namespace: plant},
			labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: flux}}, spec: {`+echo+`}`)
		w.put(webhookKind, "renamed", `metadata: {`+ofAkrisRelease+`}, webhooks: [{rules: [{apiGroups: [akri.sh]}]}]`)
		w.put(webhookKind, "policy-engine", `webhooks: [{rules: [{apiGroups: [akri.sh]}]}]`)
		w.put(webhookKind, webhookName, `webhooks: [{rules: [{apiGroups: [akri.sh, apps]}]}]`)

		w.expect(w.report(), Warning, "system/akri", "pre-delete hook")
		w.expect(w.report(), Note, "plant/theirs", "Kustomization flux/apps")
		w.expectNext("upgrade the CRDs")
		w.put(crdKind, "instances.akri.sh", `spec: {versions: [{name: v0, schema: {openAPIV3Schema: {properties: {status: {}}}}}]}`)
		w.expectNext("prepare Akri")
		equal(t, "changes", len(w.apply().Done), 3)
		equal(t, "webhooks", len(apitest.List[stored](w.server, webhookKind.plural)), 2)
		equal(t, "policy", w.get(configurationKind, "system/akri-udev").Meta.Annotations[keepAnnotation], "keep")
		equal(t, "restarts nothing", strings.Contains(string(w.get(daemonSetKind, "system/akri-agent").Spec), `"OnDelete"`), true)
		w.expectNext("helm -n system upgrade akri CHART --version 0.13.26 --reuse-values --set " +
			"cleanupHook.enabled=false,controller.enabled=false,udev.configuration.enabled=false,webhookConfiguration.enabled=false")
		w.release(10, "")
		w.server.Delete(deploymentKind.plural, key("system/controller"))
		w.expectNext("install Petiole's chart")
		w.daemonSet(petioleAgent, "", "")
		w.expectNext("keep Petiole's agent off")
		w.daemonSet(petioleAgent, "", `nodeSelector: {akri.sh/agent: petiole}`)
		w.obeyLabels()
		w.expectNext("--node a")
		w.apply("a", "b")
		w.expectNext("helm -n system uninstall akri --no-hooks")
		w.server.Delete(daemonSetKind.plural, key("system/"+akriAgent))
		w.server.Delete(secretKind.plural, key("system/sh.helm.release.v1.akri.v9"))
		w.server.Delete(secretKind.plural, key("system/sh.helm.release.v1.akri.v10"))
		w.expectNext("")
		equal(t, "warnings", findings(w.report().Findings)[0].Severity, Note)
	})
}

func TestFluxAndUnreadableReleases(t *testing.T) {
	simulate(t, func(w *world) {
		w.daemonSet(akriAgent, ofAkrisRelease+`, labels: {helm.toolkit.fluxcd.io/name: akri, helm.toolkit.fluxcd.io/namespace: flux}`, `nodeSelector: {akri.sh/agent: akri}`)
		w.release(1, "", "pre-delete")
		w.expect(w.report(), Note, "system/akri", "spec.uninstall.disableHooks")
		w.expectNext("in the values of HelmRelease flux/akri, set cleanupHook.enabled=false")

		w.put(configurationKind, "system/rendered", `metadata: {`+ofAkrisRelease+`}, spec: {`+echo+`}`)
		w.put(secretKind, "system/torn", `metadata: {labels: {owner: helm, name: akri, version: "2"}}, data: {release: c2VjcmV0}`)
		w.expect(w.report(), Warning, "system/akri", "not a record of Helm")
		w.server.Fail(apitest.Match{Resource: secretKind.plural}, http.StatusForbidden)
		w.expect(w.report(), Warning, "system/akri", "cannot be checked")
		w.expect(w.report(), Warning, "system/rendered", "belongs to Akri's release")
	})
}

func TestWayBackNamesWhatAkriLacks(t *testing.T) {
	simulate(t, func(w *world) {
		w.options.Back = true
		for name, test := range map[string][2]string{
			"path":   {`discoveryHandler: {name: path}`, `handler "path"`},
			"usb":    {udev(`usb: [{vendor: 10c4}]`), "selects by usb"},
			"glob":   {udev(`udevRules: ['ATTRS{serial}=="?*"']`), "no regular expression"},
			"named":  {echo + `, resourceName: squat.ai/x`, "offered as squat.ai/x"},
			"dra":    {echo + `, allocation: DRA`, "has allocation: DRA"},
			"broker": {echo + `, brokerSpec: {maxPerDevice: 1}`, "cannot read"},
			"secret": {`discoveryHandler: {name: onvif, discoveryProperties: [{name: p, valueFrom: {secretKeyRef: {name: s}}}]}`, "in default"},
		} {
			w.put(configurationKind, "plant/"+name, "spec: {"+test[0]+"}")
			w.expect(w.report(), Blocker, "plant/"+name, test[1])
		}
		w.put(instanceKind, "plant/dra-1", `spec: {configurationName: dra},
			status: {holders: [{slot: dra-1-0, node: a, pod: plant/app, resourceClaim: {namespace: plant, name: mine, uid: u}}]}`)
		w.expect(w.report(), Blocker, "plant/dra-1", "delete pod plant/app first")
		w.expect(w.report(), Warning, "plant/named", "has resourceName")
		w.put(podKind, "system/handler", `metadata: {labels: {`+partLabel+`: akri, `+nameLabel+`: akri-udev-discovery}}, spec: {nodeName: a}`)
		time.Sleep(time.Minute)
		w.runAgent("a", Akri)
		w.expect(w.report(), Warning, "system/handler", "delete the pod")
	})
}
