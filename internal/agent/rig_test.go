package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// foo0 on node-a has the digest fbcb99 in Akri's contract.
const (
	testNode = "node-a"
	pooled   = "akri.sh/echo"
	own      = "akri.sh/echo-fbcb99"
	patience = 30 * time.Second
)

const refusedDetails = "misspelt"

func inDefault(name string) api.Key { return api.Key{Namespace: "default", Name: name} }

// bus is a handler whose devices the test plugs in. Its details choose a way to misbehave.
type bus struct {
	mu       sync.Mutex
	devices  []discovery.Device
	changed  chan struct{}
	fixed    bool
	password string
}

func (b *bus) plug(devices ...discovery.Device) {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.changed)
	b.devices, b.changed = devices, make(chan struct{})
}

func (b *bus) fix() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fixed = true
}

func (b *bus) panicIf(asked bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if asked && !b.fixed {
		panic("boom")
	}
}

func (b *bus) Validate(details string) ([]string, error) {
	b.panicIf(details == "panic in Validate")
	if details == refusedDetails {
		return nil, errors.New("unknown key")
	}
	return nil, nil
}

func (b *bus) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	b.panicIf(request.Details == "panic in Discover")
	for ctx.Err() == nil {
		b.mu.Lock()
		devices, changed := b.devices, b.changed
		b.password = string(request.Properties["password"])
		b.mu.Unlock()
		report(discovery.Result{Devices: devices})
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

func stick(id, node string) discovery.Device {
	return discovery.Device{ID: id, Nodes: []discovery.Node{{Path: node, Permissions: "rw"}}}
}

// rig is one node: a stand-in kubelet and API server, and the agents that a test starts.
type rig struct {
	*testing.T
	node              string
	api               *apitest.Server
	kubelet           *kubelettest.Kubelet
	bus               *bus
	stateDir, linkDir string
	cdiDir            string
	log               logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return newNode(t, apitest.New(t, apitest.Options{}), testNode)
}

func newNode(t *testing.T, server *apitest.Server, node string) *rig {
	t.Helper()
	r := &rig{
		T: t, node: node, api: server, stateDir: t.TempDir(), linkDir: t.TempDir(),
		bus: &bus{changed: make(chan struct{}), devices: []discovery.Device{stick("foo0", "/dev/ttyUSB0")}},
	}
	var err error
	r.kubelet, err = kubelettest.Start(kubelettest.Options{})
	r.must(err)
	t.Cleanup(func() {
		if err := r.kubelet.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(r.log.String())
		}
	})
	r.kubelet.AddPod(inDefault("agent"))
	apitest.Put(r.api, apitest.Nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.node}})
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

type process struct {
	*Agent
	stop   func()
	exited chan struct{}
}

func (r *rig) start(tune ...func(*Options)) *process {
	r.Helper()
	options := Options{
		Node: r.node, PluginDir: r.kubelet.PluginDir(), PodResourcesDir: r.kubelet.PodResourcesDir(),
		StateDir: r.stateDir, LinkDir: r.linkDir, CDIDir: r.cdiDir, HostRoot: "/", Handlers: discovery.Handlers{"bus": r.bus},
		RegistryDir: r.kubelet.RegistryDir(), LocalHandlers: []string{"bus"},
		OutageGrace: 100 * time.Millisecond, Log: slog.New(slog.NewTextHandler(&r.log, nil)),
	}
	for _, change := range tune {
		change(&options)
	}
	var err error
	if !options.Early {
		options.Client, err = kube.NewClient(r.api.Config(), options.Log)
		r.must(err)
	}
	agent, err := New(options)
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{Agent: agent, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		if err := agent.Run(ctx); err != nil {
			r.Error(err)
		}
		if !options.Early {
			options.Client.Close()
		}
	}()
	p.stop = func() { cancel(); <-p.exited }
	r.Cleanup(p.stop)
	return p
}

func (p *process) get(path string) (code int, body string) {
	recorder := httptest.NewRecorder()
	p.Handler().ServeHTTP(recorder, httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, http.NoBody))
	return recorder.Code, recorder.Body.String()
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	if r.kubelet.Wait(ctx, holds) != nil {
		r.Fatalf("gave up waiting for %s", what)
	}
}

func (r *rig) waitServed(p *process, path, part string) {
	r.Helper()
	r.eventually(part+" in "+path, func() bool { _, body := p.get(path); return strings.Contains(body, part) })
}

func (r *rig) waitHealthy(resource string, count int) {
	r.Helper()
	r.eventually(resource+" to have the right count", func() bool {
		return r.kubelet.Connected(resource) && len(r.kubelet.Healthy(resource)) == count
	})
}

func (r *rig) configure(name string, capacity int, details string) {
	apitest.Put(r.api, apitest.Configurations, &api.Configuration{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec:       api.ConfigurationSpec{Capacity: &capacity, DiscoveryHandler: api.DiscoveryHandler{Name: "bus", DiscoveryDetails: details}},
	})
}

// serveEcho starts an agent, and waits until all is settled for a Configuration of capacity 1.
func (r *rig) serveEcho() *process {
	r.Helper()
	r.configure("echo", 1, "")
	p := r.start()
	r.waitHealthy(pooled, 1)
	r.waitHealthy(own, 1)
	r.waitInstance("to exist", func(*api.Instance) bool { return true })
	r.eventually("the stored name", func() bool {
		return apitest.Get[api.Configuration](r.api, apitest.Configurations, inDefault("echo")).Status.ResourceName == pooled
	})
	return p
}

func (r *rig) instance() *api.Instance {
	return apitest.Get[api.Instance](r.api, apitest.Instances, inDefault("echo-fbcb99"))
}

func (r *rig) waitInstance(what string, holds func(*api.Instance) bool) {
	r.Helper()
	r.eventually("the Instance "+what, func() bool { i := r.instance(); return i != nil && holds(i) })
}

func (r *rig) runPod(name, resourceName string) kubelettest.Admission {
	r.Helper()
	admission, err := r.tryPod(name, resourceName)
	r.must(err)
	return admission
}

func (r *rig) putPod(name, resourceName string) {
	one := corev1.ResourceList{corev1.ResourceName(resourceName): resource.MustParse("1")}
	uid := uuid.NewUUID()
	r.kubelet.SetUID(inDefault(name), string(uid))
	apitest.Put(r.api, apitest.Pods, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: uid},
		Spec:       corev1.PodSpec{NodeName: r.node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: one}}}},
	})
}

func (r *rig) tryPod(name, resourceName string) (kubelettest.Admission, error) {
	r.putPod(name, resourceName)
	admission, err := r.kubelet.Admit(inDefault(name), resourceName, 1)
	if err != nil {
		r.endPod(name)
	}
	apitest.Edit(r.api, apitest.Pods, inDefault(name), func(pod *corev1.Pod) { pod.Status.StartTime = new(metav1.Now()) })
	return admission, err
}

func (r *rig) endPod(name string) {
	r.kubelet.Release(inDefault(name))
	r.api.Delete(apitest.Pods, inDefault(name))
}

func (r *rig) waitEvent(reason, part string) {
	r.Helper()
	r.eventually("an Event "+reason+" with "+part, func() bool {
		return slices.ContainsFunc(apitest.List[corev1.Event](r.api, apitest.Events), func(e corev1.Event) bool {
			return e.Reason == reason && strings.Contains(e.Message, part)
		})
	})
}

func (r *rig) waitStatus(what string, holds func(api.AgentReport) bool) {
	r.Helper()
	r.eventually("the AgentStatus to show "+what, func() bool {
		status := apitest.Get[api.AgentStatus](r.api, apitest.AgentStatuses, api.Key{Name: r.node})
		return status != nil && holds(status.Status)
	})
}

func (r *rig) waitCondition(kind, reason string) {
	r.Helper()
	r.waitStatus(kind+" "+reason, func(report api.AgentReport) bool {
		condition := meta.FindStatusCondition(report.Conditions, kind)
		return condition != nil && condition.Reason == reason
	})
}

func (r *rig) stateFile() string { return filepath.Join(r.stateDir, "state.json") }

func target(admission kubelettest.Admission) string {
	node, _ := os.Readlink(admission.Devices[0].HostPath)
	return node
}
