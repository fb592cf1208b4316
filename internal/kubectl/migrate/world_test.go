package migrate

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// equal compares printed forms.
func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// world has Petiole's CRDs, both DaemonSets obeying the label, and Akri's agent on the nodes a and b.
type world struct {
	*testing.T
	server  *apitest.Server
	options Options
}

func simulate(t *testing.T, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w, log := &world{T: t, server: apitest.New(t, apitest.Options{InMemory: true})}, slog.New(slog.DiscardHandler)
		client, err := kube.NewClient(w.server.Config(), log)
		must(t, err)
		defer client.Close()
		builtIn, err := builtin.BuiltIn(builtin.Options{HostRoot: "/", Log: log})
		must(t, err)
		w.options = Options{Client: client, Handlers: builtIn, Timeout: time.Minute, Tell: func(string) {}}
		for _, k := range []kind{configurationKind, instanceKind, agentStatusKind} {
			w.put(crdKind, k.plural+".akri.sh", `spec: {versions: [{name: v0, schema: {openAPIV3Schema: {properties: {status: {}}}}}]}`)
		}
		w.daemonSet(akriAgent, "", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
			{matchExpressions: [{key: akri.sh/agent, operator: NotIn, values: [none, petiole]}]}]}}}`)
		w.daemonSet(petioleAgent, "", `nodeSelector: {akri.sh/agent: petiole}`)
		w.setAgent("a", Akri)
		w.setAgent("b", Akri)
		test(w)
	})
}

// put stores an object, named as namespace/name, from the inside of a YAML flow mapping.
func (w *world) put(k kind, name, body string) {
	w.Helper()
	object := fields{"apiVersion": k.typeMeta().APIVersion, "kind": k.name}
	must(w.T, yaml.Unmarshal([]byte("{"+strings.ReplaceAll(body, "\t", " ")+"}"), &object))
	meta, _ := object["metadata"].(map[string]any)
	object["metadata"] = fields{}
	for field, value := range meta {
		object.set(value, "metadata", field)
	}
	object.set(key(name).Name, "metadata", "name")
	object.set(key(name).Namespace, "metadata", "namespace")
	apitest.Put(w.server, k.plural, &object)
}

func key(name string) api.Key {
	if namespace, rest, found := strings.Cut(name, "/"); found {
		return api.Key{Namespace: namespace, Name: rest}
	}
	return api.Key{Name: name}
}

func (w *world) daemonSet(name, meta, pod string) {
	w.put(daemonSetKind, "system/"+name, fmt.Sprintf(`metadata: {%s}, spec: {template: {metadata: {labels: {%s: %s}}, spec: {%s}}}`, meta, nameLabel, name, pod))
}

func (w *world) setAgent(node string, agent Agent) {
	w.put(nodeKind, node, fmt.Sprintf(`metadata: {labels: {%s: %s}}`, AgentLabel, agent))
	w.runAgent(node, agent)
}

func (w *world) runAgent(node string, agent Agent) {
	w.server.Delete(apitest.Pods, key("system/agent-"+node))
	if agent != None {
		w.put(podKind, "system/agent-"+node, fmt.Sprintf(
			`metadata: {labels: {%s: %s-agent}}, spec: {nodeName: %s}, status: {conditions: [{type: Ready, status: "True"}]}`, nameLabel, agent, node))
	}
	if agent == Petiole {
		w.put(agentStatusKind, node, "")
	}
}

// obeyLabels plays the DaemonSets' controller, and returns the labels that it has seen.
func (w *world) obeyLabels() (seen *[]Agent, undo func()) {
	seen = new([]Agent)
	return seen, w.server.Intercept(apitest.Match{Verb: "patch", Resource: apitest.Nodes}, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(reply, r)
		node := filepath.Base(r.URL.Path)
		label := Agent(w.get(nodeKind, node).Meta.Labels[AgentLabel])
		if label != None && w.get(podKind, "system/agent-"+node) != nil {
			w.Errorf("%s was labelled %s while the other agent ran", node, label)
		}
		*seen = append(*seen, label)
		// Two labels may come in one instant, and must be obeyed in order.
		time.AfterFunc(time.Duration(len(*seen))*time.Second, func() { w.runAgent(node, label) })
	})
}

func (w *world) get(k kind, name string) *stored {
	return apitest.Get[stored](w.server, k.plural, key(name))
}

func (w *world) instance(name string) *instance {
	return apitest.Get[instance](w.server, apitest.Instances, key("plant/"+name))
}

// finalizers are as Akri's agents on these nodes set them.
func finalizers(nodes ...string) string {
	var managers []string
	for _, node := range nodes {
		managers = append(managers, "{manager: "+node+"-fin, operation: Apply}")
	}
	return fmt.Sprintf("finalizers: [%s], managedFields: [%s]", strings.Join(nodes, ", "), strings.Join(managers, ", "))
}

func managers(meta metav1.ObjectMeta) (all []string) {
	for _, entry := range meta.ManagedFields {
		owned, _ := json.Marshal(entry.FieldsV1)
		all = append(all, entry.Manager+"="+strings.NewReplacer("f:", "", `"`, "", `\`, "", ":{}", "").Replace(string(owned)))
	}
	return all
}

const echo = `discoveryHandler: {name: debugEcho, discoveryDetails: "descriptions: [x]"}`

func (w *world) pod(name, node, resource string) {
	w.put(podKind, "plant/"+name, fmt.Sprintf(`spec: {nodeName: %s, containers: [{resources: {limits: {%s: 1}}}]}, status: {startTime: %q}`,
		node, resource, time.Now().Format(time.RFC3339)))
}

const ofAkrisRelease = `annotations: {meta.helm.sh/release-name: akri, meta.helm.sh/release-namespace: system}`

func (w *world) release(revision int, manifest string, hooks ...string) {
	w.releaseOf("akri", "deployed", revision, manifest, hooks...)
}

// releaseOf stores a record of the release system/akri as Helm does.
func (w *world) releaseOf(chart, status string, revision int, manifest string, hooks ...string) {
	record := fields{"chart": fields{"metadata": fields{"name": chart, "version": "0.13.26"}}, "manifest": manifest, "hooks": []fields{{"events": hooks}}}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	must(w.T, json.NewEncoder(zipper).Encode(record))
	must(w.T, zipper.Close())
	encode := base64.StdEncoding.EncodeToString
	w.put(secretKind, fmt.Sprint("system/sh.helm.release.v1.akri.v", revision), fmt.Sprintf(
		`metadata: {labels: {owner: helm, name: akri, status: %s, version: "%d"}}, data: {release: %q}`, status, revision, encode([]byte(encode(zipped.Bytes())))))
}

func (w *world) try(apply bool, nodes ...string) (Report, error) {
	options := w.options
	options.Apply, options.Nodes = apply, nodes
	if options.Backup == "" {
		options.Backup = filepath.Join(w.TempDir(), "backup")
	}
	return Run(w.Context(), options)
}

func (w *world) report() Report {
	w.Helper()
	before := w.writes()
	report, err := w.try(false)
	must(w.T, err)
	equal(w.T, "writes of a report", w.writes(), before)
	return report
}

// apply also checks that a second run finds nothing to do.
func (w *world) apply(nodes ...string) Report {
	w.Helper()
	report, err := w.try(true, nodes...)
	must(w.T, err)
	before := w.writes()
	again, err := w.try(true, nodes...)
	must(w.T, err)
	equal(w.T, "a second run's writes and backup", fmt.Sprint(w.writes()-before, again.Backup), "0")
	return report
}

func (w *world) writes() int {
	return w.server.Count(apitest.Match{Verb: "write"}) - w.server.Count(apitest.Match{Resource: reviewKind.plural})
}

func (w *world) expect(report Report, severity Severity, object, words string) {
	w.Helper()
	if !slices.ContainsFunc(report.Findings, func(f Finding) bool {
		return f.Severity == severity && strings.HasSuffix(f.Object, object) && strings.Contains(f.Message, words)
	}) {
		w.Errorf("no %s about %s says %q: %+v", severity, object, words, report.Findings)
	}
}

func (w *world) expectError(err error, words string) {
	w.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		w.Fatalf("got the error %v, want %q", err, words)
	}
}

func (w *world) expectNext(words string) {
	w.Helper()
	if next := w.report().Next; !strings.Contains(next, words) || words == "" && next != "" {
		w.Fatalf("the next step is %q, want %q", next, words)
	}
}

// fields is a JSON object of whatever kind.
type fields map[string]any

func (f fields) set(value any, path ...string) {
	for _, name := range path[:len(path)-1] {
		if f[name] == nil {
			f[name] = fields{}
		}
		f = f[name].(fields)
	}
	f[path[len(path)-1]] = value
}

var reviewKind = kind{"SubjectAccessReview", "authorization.k8s.io", "v1", "subjectaccessreviews"}
