package controller

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	passWorkers = 4
	// A pass covers a whole Configuration, so a stream of changes is taken in batches.
	passBurst, passInterval = 20, 250 * time.Millisecond
	// Every agent's watch gets each status write.
	statusBurst, statusInterval = 5, 2 * time.Second
	// More nodes also change the counts more often, so that traffic would grow with their square. A
	// write that brings no new verdict therefore waits this long for each agent.
	countsPerAgent = 20 * time.Millisecond
)

// term is one stretch of leadership, with its own view of the cluster.
type term struct {
	*Controller
	podAPI     kube.Resource[corev1.Pod]
	jobAPI     kube.Resource[batchv1.Job]
	serviceAPI kube.Resource[corev1.Service]
	nodeAPI    kube.Resource[nodeObject]

	configurations store[api.Configuration]
	instances      store[api.Instance]
	pods           store[corev1.Pod]
	jobs           store[batchv1.Job]
	services       store[corev1.Service]
	nodes          store[node]
	agents         store[agent]
	agentPods      store[agentPod]
	jobFailures    store[incident]
	rejections     store[rejection]

	views    []func() bool
	viewNews async.Signal
	// clock runs only while the view is synced. Nothing is done while it stands.
	clock clock

	passes, statuses *work.Queue[api.Key]
	rejected         *work.Queue[api.Key]
	exhausted        *work.Queue[nodeResource]
	gatekeeper       *gatekeeper

	mu       sync.Mutex
	memories map[api.Key]*memory
	verdicts map[api.Key]verdict
}

// groupKey is what a Configuration's objects are found by: its name as their labels have it.
func groupKey(namespace, configuration string) api.Key {
	return api.Key{Namespace: namespace, Name: api.ShortName(configuration)}
}

func labelledGroup(object metav1.Object) api.Key {
	return api.Key{Namespace: object.GetNamespace(), Name: object.GetLabels()[configurationLabel]}
}

func newTerm(c *Controller) *term {
	client := c.options.Client
	t := &term{
		Controller: c, viewNews: async.NewSignal(), memories: map[api.Key]*memory{},
		podAPI:     kube.NewResource[corev1.Pod](client, corev1.SchemeGroupVersion.WithResource("pods")),
		jobAPI:     kube.NewResource[batchv1.Job](client, batchv1.SchemeGroupVersion.WithResource("jobs")),
		serviceAPI: kube.NewResource[corev1.Service](client, corev1.SchemeGroupVersion.WithResource("services")),
		nodeAPI:    kube.NewResource[nodeObject](client, corev1.SchemeGroupVersion.WithResource("nodes")),
	}
	t.passes = work.NewQueue(t.queueOptions("reconciling", work.Options{Workers: passWorkers, Burst: passBurst, Interval: passInterval}), t.reconcile)
	t.statuses = work.NewQueue(t.queueOptions("writing a status", work.Options{Workers: 2, Burst: statusBurst, Interval: statusInterval}), t.writeStatus)
	t.rejected = work.NewQueue(t.queueOptions("removing a rejected pod", work.Options{}), t.removeRejected)
	t.exhausted = work.NewQueue(t.queueOptions("lowering a Node's count", work.Options{}), t.lowerCount)

	belong(t, &t.configurations, func(c *api.Configuration) api.Key { return groupKey(c.Namespace, c.Name) })
	belong(t, &t.instances, func(i *api.Instance) api.Key { return groupKey(i.Namespace, i.Spec.ConfigurationName) })
	belong(t, &t.pods, func(p *corev1.Pod) api.Key { return labelledGroup(p) })
	belong(t, &t.jobs, func(j *batchv1.Job) api.Key { return labelledGroup(j) })
	belong(t, &t.services, serviceGroup)
	t.nodes.changed = func(_, _ *node) { t.viewNews.Raise() }
	t.agentPods.groupOf = func(p *agentPod) api.Key { return api.Key{Name: p.node} }
	t.agentPods.changed = func(_, _ *agentPod) { t.viewNews.Raise() }
	t.agents.changed = t.agentChanged
	t.jobFailures.groupOf = func(i *incident) api.Key { return i.about }
	t.jobFailures.changed = func(before, after *incident) {
		if job := t.jobs.get(cmp.Or(after, before).about); job != nil {
			t.passes.Add(labelledGroup(job))
		}
	}
	t.rejections.changed = t.rejectionChanged
	t.gatekeeper = newGatekeeper(t)
	return t
}

// belong has each change in s reconcile the Configuration that the object belongs to.
func belong[V any](t *term, s *store[V], groupOf func(*V) api.Key) {
	s.groupOf = groupOf
	s.changed = func(before, after *V) {
		for _, value := range []*V{before, after} {
			if value != nil {
				t.passes.Add(groupOf(value))
			}
		}
	}
}

func (t *term) queueOptions(what string, options work.Options) work.Options {
	said := ""
	options.OnPanic, options.Recovered = t.panicked, t.options.Client.Recovered
	options.OnFailing = func(err error) {
		if err == nil {
			said = ""
		} else if err.Error() != said {
			said = err.Error()
			t.log.Warn(what+" keeps failing", "error", err)
		}
	}
	return options
}

func (t *term) tasks() []func(context.Context) {
	client := t.options.Client
	events := kube.NewResource[corev1.Event](client, corev1.SchemeGroupVersion.WithResource("events"))
	ours := kube.Selector{Labels: controllerLabel + "=" + api.Group}
	tasks := []func(context.Context){
		follow(t, client.Configurations(), kube.Selector{}, &t.configurations, trimConfiguration),
		follow(t, client.Instances(), kube.Selector{}, &t.instances, whole),
		follow(t, client.AgentStatuses(), kube.Selector{}, &t.agents, trimAgent),
		follow(t, t.nodeAPI, kube.Selector{}, &t.nodes, t.trimNode),
		follow(t, t.podAPI, kube.Selector{Labels: configurationLabel}, &t.pods, trimPod),
		follow(t, t.jobAPI, ours, &t.jobs, trimJob),
		follow(t, t.serviceAPI, ours, &t.services, whole),
		follow(t, t.podAPI, kube.Selector{Fields: "status.phase=Failed"}, &t.rejections, t.trimRejection),
		// Events only explain a Job's lack of pods, so nothing waits for them.
		feed(t, events, kube.Selector{Fields: "reason=FailedCreate,involvedObject.kind=Job"}, &t.jobFailures, trimEvent),
		t.followView, t.passes.Run, t.statuses.Run, t.rejected.Run, t.exhausted.Run, t.gatekeeper.queue.Run,
	}
	if selector := t.options.AgentSelector; selector != "" {
		tasks = append(tasks, follow(t, t.podAPI, kube.Selector{Namespace: t.options.Namespace, Labels: selector}, &t.agentPods, trimAgentPod))
	}
	return tasks
}

// followView starts and stops the clock, and looks at everything again after news that concerns all.
func (t *term) followView(ctx context.Context) {
	for t.viewNews.Wait(ctx) {
		failures := t.options.Client.WatchErrors()
		delete(failures, "events")
		synced := len(failures) == 0 && t.availability.Load().Status != metav1.ConditionFalse &&
			!slices.ContainsFunc(t.views, func(synced func() bool) bool { return !synced() })
		if t.clock.set(synced) {
			t.log.Info("the view of the cluster changed", "synced", synced)
		}
		if synced {
			t.passes.Unpark()
			t.rejected.Unpark()
			t.gatekeeper.queue.Add(struct{}{})
			for _, key := range slices.Concat(t.configurations.groupKeys(), t.instances.groupKeys()) {
				t.passes.Add(key)
			}
		}
	}
}

// parked sets key aside, and says so, if the view is not synced.
func parked[K comparable](t *term, queue *work.Queue[K], key K) bool {
	if t.clock.running() {
		return false
	}
	queue.Park(key)
	if t.clock.running() { // It started meanwhile.
		queue.Unpark()
	}
	return true
}

func (t *term) agentChanged(before, after *agent) {
	if before == nil || after == nil || before.impaired != after.impaired {
		t.viewNews.Raise()
		return
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(before.reports)), slices.Collect(maps.Keys(after.reports))) {
		if !reflect.DeepEqual(before.reports[key], after.reports[key]) {
			t.passes.Add(key)
		}
	}
}
