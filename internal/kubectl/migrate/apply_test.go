package migrate

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

const (
	akrisManagers = `managedFields: [{manager: a, operation: Apply, fieldsV1: {"f:spec": {}}}, {manager: dp-a, operation: Apply, fieldsV1: {"f:spec": {}}},
		{manager: b, operation: Apply, fieldsV1: {"f:spec": {}}}, {manager: agent, operation: Update, fieldsV1: {"f:spec": {}}},
		{manager: labeller, operation: Apply, fieldsV1: {"f:metadata": {}}}]`
	seenByBoth = `labels: {seen-by.akri.sh/a: "true", seen-by.akri.sh/b: "true", akri.sh/identity: x}`
)

func TestOnlyFinalizersOfNodesThatLeftAkriGo(t *testing.T) {
	simulate(t, func(w *world) {
		w.setAgent("switched", Petiole)
		w.setAgent("between", None)
		w.setAgent("restarting", Akri)
		w.runAgent("restarting", None)
		meta := strings.Replace(finalizers("a", "between", "gone", "restarting", "switched"), "[a,", "[foreign, a,", 1)
		w.put(configurationKind, "plant/cam", "metadata: {"+meta+"}, spec: {"+echo+"}")
		w.put(configurationKind, "plant/doomed", `metadata: {deletionTimestamp: "2000-01-01T00:00:00Z", `+finalizers("gone")+"}, spec: {"+echo+"}")
		report := w.apply()
		equal(t, "finalizers", w.get(configurationKind, "plant/cam").Meta.Finalizers, "[foreign a between restarting]")
		equal(t, "finalizers", w.get(configurationKind, "plant/doomed").Meta.Finalizers, "[gone]")
		w.expect(report, Blocker, "plant/doomed", "is being deleted")
	})
}

func TestLeftoversGoOnlyWithProof(t *testing.T) {
	simulate(t, func(w *world) {
		w.setAgent("a", Petiole)
		w.put(configurationKind, "plant/cam", "spec: {"+echo+"}")
		for name, spec := range map[string]string{
			"idle":    `nodes: [a], deviceUsage: {cam-idle-0: a}`,
			"held":    `nodes: [a], deviceUsage: {cam-held-0: "C:cam-0:a"}`,
			"shared":  `shared: true, nodes: [a, b, gone], deviceUsage: {cam-shared-0: a, cam-shared-1: b, cam-shared-2: "C:cam-0:gone"}`,
			"akris":   `nodes: [b], deviceUsage: {cam-akris-0: b}`,
			"ofgone":  `nodes: [gone]`,
			"emptied": `nodes: []`,
		} {
			w.put(instanceKind, "plant/cam-"+name, "metadata: {"+finalizers("gone")+"}, spec: {configurationName: cam, "+spec+"}")
		}
		w.pod("holder", "a", "akri.sh/cam")
		uid := w.get(configurationKind, "plant/cam").Meta.UID
		reportOf := func(reason api.Reason, generation, devices int) Report {
			w.put(agentStatusKind, "a", fmt.Sprintf(
				`status: {configurations: [{namespace: plant, name: cam, uid: %q, reason: %s, observedGeneration: %d, devices: %d}]}`, uid, reason, generation, devices))
			return w.apply()
		}
		reportOf(api.ReasonDiscovering, 1, 0)
		reportOf(api.ReasonNothingMatched, 0, 0)
		reportOf(api.ReasonDevicesFound, 1, 1) // It has yet to write that Instance.
		w.expect(reportOf(api.ReasonNoHandler, 1, 0), Warning, "plant/cam", "delete its pod")
		equal(t, "Instances", len(apitest.List[instance](w.server, apitest.Instances)), 5)
		equal(t, "claims", w.instance("cam-shared").Spec.DeviceUsage, "map[cam-shared-0:a cam-shared-1:b]")

		w.expect(reportOf(api.ReasonNothingMatched, 1, 0), Warning, "plant/cam-held", "plant/holder")
		equal(t, "the idle one", w.instance("cam-idle"), "<nil>")
		equal(t, "Instances", len(apitest.List[instance](w.server, apitest.Instances)), 4)
		equal(t, "the shared one", fmt.Sprint(w.instance("cam-shared").Spec.Nodes, w.instance("cam-shared").Spec.DeviceUsage), "[b] map[cam-shared-1:b]")
		equal(t, "Akri's", w.instance("cam-akris").Spec.DeviceUsage, "map[cam-akris-0:b]")

		w.put(instanceKind, "plant/cam-held", `metadata: {labels: {seen-by.akri.sh/a: "true"}}, status: {presence: Absent},
			spec: {configurationName: cam, nodes: [a], deviceUsage: {cam-held-0: "C:cam-0:a"}}`)
		w.expect(w.apply(), Warning, "plant/cam-held", "keeps its slots for plant/holder")
	})
}

func TestManagersGuardASharedDeviceWhileAkriRuns(t *testing.T) {
	simulate(t, func(w *world) {
		w.setAgent("a", Petiole)
		w.put(instanceKind, "plant/cam-1", `metadata: {labels: {seen-by.akri.sh/a: "true"}, `+akrisManagers+`}, spec: {shared: true, nodes: [a]}`)
		equal(t, "changes", w.apply().Done, "[]")
		w.setAgent("b", Petiole)
		w.apply()
		equal(t, "managers", managers(w.instance("cam-1").Meta), "[agent={spec} labeller={metadata}]")
	})
}

func TestBackupComesFirstAndHasNoPasswords(t *testing.T) {
	simulate(t, func(w *world) {
		put := func() {
			w.put(configurationKind, "plant/cam", `metadata: {annotations: {`+corev1.LastAppliedConfigAnnotation+`: hunter2}, `+finalizers("gone")+`}, status: {devices: 1},
				spec: {discoveryHandler: {name: onvif, discoveryProperties: [{name: password_default, value: hunter2}, {name: vfioPassthrough, value: "true"}]}}`)
		}
		put()
		w.options.Backup = t.TempDir()
		_, err := w.try(true)
		w.expectError(err, "nothing was changed: the backup needs a new directory")
		equal(t, "writes", w.writes(), 0)

		w.options.Backup = ""
		report := w.apply()
		w.expect(report, Note, "plant/cam", "lacks the inline values of password_default,")
		path := filepath.Join(report.Backup, "configurations.yaml")
		content, err := os.ReadFile(path)
		must(t, err)
		equal(t, "the backup", strings.Join(strings.Fields(string(content)), " "), `--- apiVersion: akri.sh/v0 kind: Configuration metadata: name: cam namespace: plant `+
			`spec: discoveryHandler: discoveryProperties: - name: password_default valueFrom: secretKeyRef: key: password_default name: cam-properties namespace: plant `+
			`- name: vfioPassthrough value: "true" name: onvif`)
		for path, mode := range map[string]os.FileMode{path: 0o600, report.Backup: 0o700} {
			info, err := os.Stat(path)
			must(t, err)
			equal(t, "mode", info.Mode().Perm(), mode)
		}

		put()
		w.options.BackupValues = true
		content, err = os.ReadFile(filepath.Join(w.apply().Backup, "configurations.yaml"))
		must(t, err)
		equal(t, "passwords kept", strings.Count(string(content), "hunter2"), 1)
	})
}

func TestAClaimMadeMeanwhileSurvives(t *testing.T) {
	simulate(t, func(w *world) {
		w.put(instanceKind, "plant/cam-1", `spec: {shared: true, nodes: [gone]}`)
		var undo func()
		undo = w.server.Intercept(apitest.Match{Verb: "delete"}, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
			undo()
			w.put(instanceKind, "plant/cam-1", `spec: {shared: true, nodes: [a, gone], deviceUsage: {cam-1-0: a}}`)
			next.ServeHTTP(reply, r)
		})
		w.apply()
		equal(t, "the Instance", fmt.Sprint(w.instance("cam-1").Spec.Nodes, w.instance("cam-1").Spec.DeviceUsage), "[a] map[cam-1-0:a]")
	})
}

func TestFailuresChangeNothingAndNameTheCause(t *testing.T) {
	simulate(t, func(w *world) {
		w.put(configurationKind, "plant/cam", "metadata: {"+finalizers("a", "gone")+"}, spec: {"+echo+"}")
		for _, k := range []kind{nodeKind, podKind, daemonSetKind, instanceKind} {
			undo := w.server.Fail(apitest.Match{Resource: k.plural}, http.StatusForbidden)
			_, err := w.try(true)
			w.expectError(err, "listing "+k.plural)
			undo()
		}
		equal(t, "writes", w.writes(), 0)
		w.server.Fail(apitest.Match{Verb: "patch"}, http.StatusForbidden)
		_, err := w.try(true)
		w.expectError(err, "Configuration plant/cam: remove Akri's finalizer of gone: configurations")
	})
}

func TestMoveNeverOverlapsAndGoesOnAfterATimeout(t *testing.T) {
	simulate(t, func(w *world) {
		_, err := w.try(true, "a", "typo")
		w.expectError(err, `nothing was changed: there is no node "typo"`)
		w.put(configurationKind, "plant/bad", "spec: {}")
		_, err = w.try(true, "a")
		w.expectError(err, "first fix the blockers")
		w.options.Force = true
		w.daemonSet(petioleAgent, "", `nodeSelector: {akri.sh/agent: petiole, other: label}`)
		_, err = w.try(true, "a")
		w.expectError(err, "would not run on a")
		w.daemonSet(petioleAgent, "", "")
		_, err = w.try(true, "a")
		w.expectError(err, "keep Petiole's agent off")
		equal(t, "writes", w.writes(), 0)

		w.daemonSet(petioleAgent, "", `nodeSelector: {akri.sh/agent: petiole}`)
		_, err = w.try(true, "b")
		w.expectError(err, "node b: waited 1m0s for akri-agent to stop")
		w.server.Delete(apitest.Configurations, key("plant/bad"))
		w.expectNext("--node b")
		w.runAgent("b", None)
		labels, _ := w.obeyLabels()
		w.apply("b", "a")
		equal(t, "labels", *labels, "[petiole none petiole]")
	})
}

func TestWayBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.options.Back = true
		w.pod("from-akri", "a", "akri.sh/cam")
		time.Sleep(time.Minute)
		w.setAgent("a", Petiole)
		w.setAgent("b", Petiole)
		w.pod("ours", "a", "akri.sh/cam-1")
		w.pod("gpu", "a", "example.com/gpu")
		w.put(configurationKind, "plant/cam", "spec: {"+echo+"}, status: {resourceName: akri.sh/cam}")
		w.put(instanceKind, "plant/cam-1", `metadata: {`+seenByBoth+`, `+akrisManagers+`},
			spec: {configurationName: cam, shared: true, nodes: [a, b], deviceUsage: {cam-1-0: a, cam-1-1: "C:cam-0:a", cam-1-2: b, cam-1-3: ""}},
			status: {identity: {port: x}, holders: [{slot: cam-1-0, id: cam-1-1, node: a}, {slot: cam-1-1, id: cam-0, node: a}, {slot: cam-1-2, id: cam-1-2, node: b}]}`)
		equal(t, "restarts", w.report().Restart, "[plant/ours]")
		equal(t, "changes while Petiole runs", w.apply().Done, "[]")

		w.obeyLabels()
		equal(t, "restarts", w.apply("a").Restart, "[plant/ours]")
		device := w.instance("cam-1")
		equal(t, "claims", device.Spec.DeviceUsage, "map[cam-1-0:C:cam-0:a cam-1-1:a cam-1-2:b]")
		equal(t, "holders and labels", fmt.Sprint(len(device.Status.Holders), device.Meta.Labels), "1 map[akri.sh/identity:x seen-by.akri.sh/b:true]")
		equal(t, "managers", managers(device.Meta), "[labeller={metadata} a={spec:{configurationName,nodes:{v:a}}} dp-a={spec:{deviceUsage:{cam-1-0,cam-1-1}}} "+
			"b={spec:{configurationName,nodes:{v:b}}} dp-b={spec:{deviceUsage:{cam-1-2}}}]")
		equal(t, "AgentStatuses", len(apitest.List[stored](w.server, apitest.AgentStatuses)), 1)
		w.expectNext("restart the pods that Petiole admitted on Akri's nodes: plant/ours")
		w.server.Delete(apitest.Pods, key("plant/ours"))

		w.apply("b")
		device = w.instance("cam-1")
		equal(t, "what is left", fmt.Sprint(device.Status.Identity.Port, len(device.Meta.Labels), len(w.get(configurationKind, "plant/cam").Status)), "0 0")
		w.expectNext("turn Akri's controller")
	})
}
