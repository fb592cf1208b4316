package controller

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	jobs, services = "jobs", "services"
	podSpec        = `{"containers":[{"name":"broker","image":"broker:1","resources":{"limits":{"{{PLACEHOLDER}}":"1"}}}]}`
	serviceSpec    = `{"ports":[{"port":80}]}`
	moment         = 500 * time.Millisecond

	controllerLabel    = "controller"
	configurationLabel = "akri.sh/configuration"
	instanceLabel      = "akri.sh/instance"
	targetNodeLabel    = "akri.sh/target-node"
	hashAnnotation     = "akri.sh/spec-hash"
	rejectedReason     = "UnexpectedAdmissionError"
)

// cluster has the nodes a, b and c, and a Configuration plant/cam that their agents have reported on.
type cluster struct {
	*testing.T
	server *apitest.Server
}

func simulate(t *testing.T, spec api.ConfigurationSpec, test func(c *cluster)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t, apitest.New(t, apitest.Options{InMemory: true})}
		spec.DiscoveryHandler.Name = "external"
		c.install()
		apitest.Put(c.server, apitest.Configurations, &api.Configuration{TypeMeta: typeOf(api.KindConfiguration), ObjectMeta: named("cam"), Spec: spec})
		for _, name := range []string{"a", "b", "c"} {
			c.setNode(name, corev1.ConditionTrue)
			c.report(name, api.ReasonNothingMatched)
		}
		test(c)
		c.checkRights()
	})
}

// checkRights holds every request of a test against the manifest.
func (c *cluster) checkRights() {
	missing, _ := c.server.Rights(rolesManifest)
	c.equal("rights that the controller lacks", missing, "[]")
}

type process struct {
	*Controller
	stop func()
}

func (c *cluster) start() process { return c.startWith(time.Hour) }

func (c *cluster) startWith(lease time.Duration, namespaces ...string) process {
	log := slog.New(slog.NewTextHandler(c.Output(), nil))
	client, err := kube.NewClient(c.server.Config(), log)
	c.must(err)
	controller, err := New(Options{
		Client: client, Namespace: "petiole-system", Identity: fmt.Sprintf("%p", client), Handlers: discovery.Handlers{}, LeaseDuration: lease, Log: log,
		Namespaces: namespaces, Deployment: deploymentKey().Name,
	})
	c.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := controller.Run(ctx); err != nil || ctx.Err() == nil {
			c.Errorf("Run ended: %v", err)
		}
	})
	p := process{controller, sync.OnceFunc(func() {
		c.expectMetric(controller, "petiole_panics_total 0")
		cancel()
		running.Wait()
		client.Close()
	})}
	c.Cleanup(p.stop)
	c.pass(moment)
	return p
}

func (c *cluster) expectMetric(controller *Controller, line string) {
	c.Helper()
	reply := httptest.NewRecorder()
	controller.Handler().ServeHTTP(reply, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/metrics", nil))
	if !strings.Contains(reply.Body.String(), "\n"+line+"\n") {
		c.Errorf("the metrics lack %q", line)
	}
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

// equal compares printed forms.
func (c *cluster) equal(what string, got, want any) {
	c.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func key(name string) api.Key             { return api.Key{Namespace: "plant", Name: name} }
func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "plant", Name: name} }
func typeOf(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: api.APIVersion, Kind: kind}
}
func raw(text string) *runtime.RawExtension { return &runtime.RawExtension{Raw: []byte(text)} }

func withPods() api.ConfigurationSpec {
	return api.ConfigurationSpec{BrokerSpec: &api.BrokerSpec{BrokerPodSpec: raw(podSpec)}}
}

func withJobs(extra string) api.ConfigurationSpec {
	return api.ConfigurationSpec{BrokerSpec: &api.BrokerSpec{BrokerJobSpec: raw(`{` + extra + `"template":{"spec":` + podSpec + `}}`)}}
}

func ownedBy(apiVersion, kind string, owner metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
}

func (c *cluster) setNode(name string, ready corev1.ConditionStatus) {
	apitest.Put(c.server, apitest.Nodes, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	})
}

func (c *cluster) report(node string, reason api.Reason) {
	config := c.config()
	report := api.ConfigurationReport{Namespace: "plant", Name: "cam", UID: config.UID, ObservedGeneration: config.Generation, Reason: reason, Message: "said " + node}
	if reason == api.ReasonDevicesFound {
		report.Devices = 1
	}
	apitest.Put(c.server, apitest.AgentStatuses, &api.AgentStatus{
		ObjectMeta: metav1.ObjectMeta{Name: node}, Status: api.AgentReport{Configurations: []api.ConfigurationReport{report}},
	})
}

// device is shared if several nodes see it.
func (c *cluster) device(name string, capacity int, nodes ...string) *api.Instance {
	meta := named(name)
	meta.Labels = map[string]string{}
	for _, node := range nodes {
		meta.Labels[api.SeenByLabel(node)] = "true"
	}
	return apitest.Put(c.server, apitest.Instances, &api.Instance{
		TypeMeta: typeOf(api.KindInstance), ObjectMeta: meta,
		Spec: api.InstanceSpec{ConfigurationName: "cam", Capacity: capacity, Shared: len(nodes) > 1, Nodes: nodes},
	})
}

// edit changes an object that must exist, and lets the controller react.
func edit[T any](c *cluster, resource, name string, change func(*T)) {
	c.Helper()
	if !apitest.Edit(c.server, resource, key(name), change) {
		c.Fatalf("%s has no %s", resource, name)
	}
	c.pass(moment)
}

func get[T any](c *cluster, resource, name string) *T {
	c.Helper()
	object := apitest.Get[T](c.server, resource, key(name))
	if object == nil {
		c.Fatalf("%s has no %s, only %s", resource, name, c.names(resource))
	}
	return object
}

func (c *cluster) config() *api.Configuration {
	return get[api.Configuration](c, apitest.Configurations, "cam")
}
func (c *cluster) pod(name string) *corev1.Pod {
	c.Helper()
	return get[corev1.Pod](c, apitest.Pods, name)
}

func (c *cluster) names(resource string) string {
	var names []string
	for _, object := range apitest.List[metav1.PartialObjectMetadata](c.server, resource) {
		names = append(names, object.Name)
	}
	return strings.Join(names, " ")
}

func (c *cluster) setPod(name string, status corev1.PodStatus) {
	c.Helper()
	edit(c, apitest.Pods, name, func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Status = pod.Labels[targetNodeLabel], status })
}

func running() corev1.PodStatus {
	return corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
}

func (c *cluster) condition(kind string) (state, message string) {
	if found := meta.FindStatusCondition(c.config().Status.Conditions, kind); found != nil {
		return string(found.Status) + " " + found.Reason, found.Message
	}
	return "", ""
}

// expect waits for a condition for the five seconds that are promised.
func (c *cluster) expect(kind, want, words string) {
	c.Helper()
	for deadline := time.Now().Add(5 * time.Second); ; c.pass(moment) {
		state, message := c.condition(kind)
		if state == want && strings.Contains(message, words) {
			return
		}
		if !time.Now().Before(deadline) {
			c.Fatalf("%s is %q (%s), want %q (%s)", kind, state, message, want, words)
		}
	}
}

func (c *cluster) events(reason string) int {
	return len(slices.DeleteFunc(apitest.List[corev1.Event](c.server, apitest.Events), func(e corev1.Event) bool { return e.Reason != reason }))
}

func (c *cluster) count(verb, resource string) int {
	return c.server.Count(apitest.Match{Verb: verb, Resource: resource})
}

func (c *cluster) writes() int { return c.count("write", "") - c.count("write", "leases") }
