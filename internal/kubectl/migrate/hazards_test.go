package migrate

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/apitest"
)

const (
	onlyPetioles = `nodeSelector: {akri.sh/agent: petiole}`
	onlyAkris    = `nodeSelector: {akri.sh/agent: akri}`
)

func (w *world) controller(name, meta string) {
	w.put(deploymentKind, "system/"+name, `metadata: {`+meta+`}, spec: {replicas: 1, template: {metadata: {labels: {`+nameLabel+`: `+name+`}}}}`)
}

func (w *world) readyPod(name, labels string) {
	w.put(podKind, name, `metadata: {labels: {`+labels+`}}, spec: {nodeName: a}, status: {conditions: [{type: Ready, status: "True"}]}`)
}

func TestAnUnreadableReleaseIsNotTakenForDetached(t *testing.T) {
	simulate(t, func(w *world) {
		w.daemonSet(akriAgent, ofAkrisRelease, onlyAkris)
		w.controller(akriController, ofAkrisRelease)
		w.put(configurationKind, "system/rendered", `metadata: {`+ofAkrisRelease+`}, spec: {`+echo+`}`)
		w.apply()
		w.expectNext("cleanupHook.enabled=false,controller.enabled=false,debugEcho.configuration.enabled=false,webhookConfiguration.enabled=false")
		w.server.Delete(deploymentKind.plural, key("system/"+akriController))
		w.setAgent("a", Petiole)
		w.setAgent("b", Petiole)
		w.expectNext("once `helm -n system get manifest akri` shows no Configuration")
	})
}

func TestAReleaseWithAkriAsASubchartIsNotUninstalled(t *testing.T) {
	simulate(t, func(w *world) {
		w.releaseOf("home", "deployed", 1, "kind: ValidatingWebhookConfiguration\nmetadata: {name: certificates}\n", "pre-delete")
		w.daemonSet(akriAgent, ofAkrisRelease, onlyAkris)
		w.controller(akriController, ofAkrisRelease)
		w.expectNext("in the values of Akri's subchart")
		w.server.Delete(deploymentKind.plural, key("system/"+akriController))
		w.setAgent("a", Petiole)
		w.setAgent("b", Petiole)
		w.expectNext("take its subchart out")
	})
}

func TestTheHistoryOfAnUninstalledReleaseIsNoRelease(t *testing.T) {
	simulate(t, func(w *world) {
		w.releaseOf("akri", "uninstalled", 1, "")
		w.put(configurationKind, "system/detached", `metadata: {`+ofAkrisRelease+`}, spec: {`+echo+`}`)
		w.server.Delete(daemonSetKind.plural, key("system/"+akriAgent))
		w.setAgent("a", Petiole)
		w.setAgent("b", Petiole)
		w.expectNext("")
	})
}

func TestAkriStaysWhilePetiolesAgentCouldNotStart(t *testing.T) {
	resources := func(path string) string {
		return `, volumes: [{name: v, hostPath: {path: ` + path + `}}], containers: [{volumeMounts: [{name: v, mountPath: /var/lib/kubelet/pod-resources}]}]`
	}
	for words, test := range map[string]struct{ spoil, fix func(w *world) }{
		"kubectl label --overwrite namespace system pod-security.kubernetes.io/enforce=privileged": {
			func(w *world) {
				w.put(namespaceKind, "system", `metadata: {labels: {pod-security.kubernetes.io/enforce: baseline}}`)
			},
			func(w *world) {
				w.put(namespaceKind, "system", `metadata: {labels: {pod-security.kubernetes.io/enforce: privileged}}`)
			},
		},
		"agent.host.kubeletPodResources=/k0s/pod-resources": {
			func(w *world) {
				w.daemonSet(akriAgent, "", onlyAkris+resources("/k0s/pod-resources"))
				w.daemonSet(petioleAgent, "", onlyPetioles+resources("/var/lib/kubelet/pod-resources"))
			},
			func(w *world) { w.daemonSet(petioleAgent, "", onlyPetioles+resources("/k0s/pod-resources/")) },
		},
		"has no ready pod": {
			func(w *world) { w.controller(petioleController, "") },
			func(w *world) { w.readyPod("system/controller", nameLabel+": "+petioleController) },
		},
	} {
		simulate(t, func(w *world) {
			test.spoil(w)
			w.expect(w.report(), Blocker, "", words)
			_, err := w.try(true, "a")
			w.expectError(err, "nothing was changed")
			test.fix(w)
			w.expectNext("--node a")
		})
	}
}

func TestATaintThatRepelsTheComingAgent(t *testing.T) {
	simulate(t, func(w *world) {
		w.options.Back = true
		for _, name := range []string{"a", "b"} {
			w.runAgent(name, Petiole)
			w.put(nodeKind, name, `metadata: {labels: {akri.sh/agent: petiole}},
				spec: {taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}, {key: plane, effect: NoSchedule}]}`)
		}
		w.put(instanceKind, "plant/cam-1", `spec: {configurationName: cam, nodes: [a]}`)
		_, err := w.try(true, "a")
		w.expectError(err, "nothing was changed: akri-agent does not tolerate the taint plane:NoSchedule")

		// A node without devices, such as the control plane's, had no agent of Akri's before either.
		w.runAgent("b", None)
		w.apply("b")
		equal(t, "label", w.get(nodeKind, "b").Meta.Labels[AgentLabel], Akri)
	})
}

func TestAnAgentThatDoesNotComeNamesTheWayBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.runAgent("a", None)
		_, err := w.try(true, "a")
		w.expectError(err, "kubectl petiole migrate --back --apply --node a")
		w.options.Back = true
		w.obeyLabels()
		equal(t, "the node", w.apply("a").Nodes[0].Agent, Akri)
	})
}

func TestRunningBrokersBeyondTheCapacityComeBeforeTheInstall(t *testing.T) {
	simulate(t, func(w *world) {
		w.server.Delete(daemonSetKind.plural, key("system/"+petioleAgent))
		w.put(configurationKind, "plant/cam", `spec: {`+echo+`, brokerSpec: {brokerPodSpec: {}}}`)
		w.put(instanceKind, "plant/cam-1", `spec: {configurationName: cam, shared: true, capacity: 1, nodes: [a, b]}`)
		w.readyPod("plant/a-cam-1-pod", "akri.sh/instance: cam-1, akri.sh/target-node: a")
		w.expectNext("install Petiole's chart")
		w.readyPod("plant/b-cam-1-pod", "akri.sh/instance: cam-1, akri.sh/target-node: b")
		w.expectNext("raise the capacity of plant/cam")
	})
}

func TestTheWayBackKeepsWhatPetiolesChartRenders(t *testing.T) {
	simulate(t, func(w *world) {
		w.options.Back = true
		w.releaseOf("petiole", "deployed", 1, "kind: Configuration\nmetadata: {name: cam}\n")
		w.controller(petioleController, ofAkrisRelease)
		w.put(configurationKind, "system/cam", `metadata: {`+ofAkrisRelease+`}, spec: {`+echo+`}`)
		w.expectNext("would delete system/cam")
		w.releaseOf("petiole", "deployed", 2, "kind: Configuration\nmetadata: {name: cam, annotations: {helm.sh/resource-policy: keep}}\n")
		w.expectNext("uninstall Petiole's release")
	})
}

func TestBackupDropsOtherToolsCopiesOfTheSpec(t *testing.T) {
	simulate(t, func(w *world) {
		w.put(configurationKind, "plant/cam", `metadata: {annotations: {kapp.k14s.io/original: hunter2, objectset.rio.cattle.io/applied: hunter2}, `+
			finalizers("gone")+`}, spec: {`+echo+`}`)
		content, err := os.ReadFile(filepath.Join(w.apply().Backup, "configurations.yaml"))
		must(t, err)
		equal(t, "copies", strings.Count(string(content), "hunter2"), 0)
	})
}

func TestAReportThatIsCutShortIsAnError(t *testing.T) {
	simulate(t, func(w *world) {
		w.put(configurationKind, "default/cams", `spec: {discoveryHandler: {name: onvif, discoveryProperties: [{name: p, valueFrom: {secretKeyRef: {name: s, key: k}}}]}}`)
		ctx, cancel := context.WithCancel(w.Context())
		defer cancel()
		w.server.Intercept(apitest.Match{Resource: reviewKind.plural}, func(http.ResponseWriter, *http.Request, http.Handler) { cancel() })
		_, err := Run(ctx, w.options)
		w.expectError(err, "canceled")
	})
}

func TestAHandlerInAkrisReleaseMovesBeforeTheRemoval(t *testing.T) {
	simulate(t, func(w *world) {
		const stock = "kind: DaemonSet\nmetadata: {name: akri-agent-daemonset}\n---\nkind: DaemonSet\nmetadata: {name: akri-debug-echo-discovery-daemonset}\n"
		w.daemonSet(akriAgent, ofAkrisRelease, onlyAkris)
		w.setAgent("a", Petiole)
		w.setAgent("b", Petiole)
		w.release(1, stock+"---\nkind: DaemonSet\nmetadata: {name: modbus-daemonset}\n")
		w.expectNext("move the external handler in DaemonSet modbus-daemonset to Petiole's chart")
		w.release(2, stock)
		w.expectNext("uninstall akri")
	})
}

func TestAnAkriThatIsNotRecognisedIsNotTakenForGone(t *testing.T) {
	simulate(t, func(w *world) {
		w.server.Delete(daemonSetKind.plural, key("system/"+akriAgent))
		w.runAgent("a", None)
		w.put(daemonSetKind, "system/akri-agent-daemonset", `spec: {template: {metadata: {labels: {name: akri-agent}}}}`)
		w.put(configurationKind, "plant/cam", "metadata: {"+finalizers("a")+"}, spec: {"+echo+"}")
		_, err := w.try(true)
		w.expectError(err, "upgrade Akri to v0.13 first")
		equal(t, "writes", w.writes(), 0)
	})
}
