package diagnose_test

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

func loses(name string) harm {
	return func(w *world) {
		w.config().Status.LostDevices = append(w.config().Status.LostDevices, api.DeviceRecord{
			Name: name, DisplayName: "Gate", Address: "10.0.0.7", Nodes: []string{"edge"}, LastSeen: metav1.NewTime(w.Now.Add(-5 * time.Hour)),
		})
	}
}

func TestLostDevices(t *testing.T) {
	key, lost := api.Key{Namespace: "home", Name: "zigbee"}, loses("zigbee-000000")
	const words = "lost 1 device: zigbee-000000 (Gate, 10.0.0.7), last seen on edge 5h ago."
	for name, c := range (table{
		"one of two":    {all(lost), want("Pending DeviceLost", words+" It offers 1 device", "dismiss zigbee-000000 -n home")},
		"the only one":  {all(lost, matchesNothing), want("Pending DeviceLost", words, "fails serial")},
		"too few":       {all(lost, func(w *world) { w.config().Spec.MinDevices = 2 }), want("Pending DeviceLost", words, "needs 2")},
		"a worse fault": {all(lost, reports(api.ReasonInvalid, "bad rule")), want("Failed InvalidConfiguration", "bad rule", words)},
		"held":          {all(loses("zigbee-a9edf2"), heldBy("home/x"), unplugged), want("Pending DeviceAway", "5h ago")},
		"back":          {all(loses("zigbee-a9edf2")), want("OK Ready")},
		"many":          {all(lost, loses("b"), loses("c"), loses("d"), loses("e")), want("Pending DeviceLost", "5 devices", "; and 2 more")},
		"dismissed": {all(lost, func(w *world) {
			w.config().Annotations = map[string]string{contract.DismissedAnnotation: "zigbee-000000"}
		}), want("OK Ready")},
	}) {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.harms)
			expect(t, w.WithLosses(w.Configuration(key, 1)), c.want)
		})
	}
	expect(t, newWorld(all(lost)).Configuration(key, 1), want("OK Ready")) // As wait asks.
	for _, harms := range [][]harm{all(lost, matchesNothing), all(loses("zigbee-111111"), lost, asks("akri.sh/zigbee-000000", 1))} {
		w := newWorld(harms)
		expect(t, w.Pod(w.pod), want("Pending DeviceLost", "The pod waits for akri.sh/zigbee", words))
	}
}

// offers adds a device of a Configuration to a node, and what else of these is missing.
func offers(configuration, node, holder string) harm {
	return func(w *world) {
		fresh := clustertest.Healthy()
		config, device, agent := fresh.Configurations[0], fresh.Instances[0], fresh.AgentStatuses[0]
		config.Name, config.Status.ResourceName = configuration, "akri.sh/"+configuration
		device.Name, device.Spec.ConfigurationName, device.Spec.Nodes = configuration+"-"+node, configuration, []string{node}
		if holder != "" {
			clustertest.Hold(&device, holder)
		}
		w.Instances = append(w.Instances, device)
		if w.Configurations[len(w.Configurations)-1].Name != configuration {
			w.Configurations = append(w.Configurations, config)
		}
		if node != "edge" && w.Nodes[len(w.Nodes)-1].Name != node {
			agent.Name = node
			w.Nodes, w.AgentStatuses = append(w.Nodes, clustertest.Node(node)), append(w.AgentStatuses, agent)
			w.SystemPods = append(w.SystemPods, clustertest.Pod(diagnose.AgentName, node))
		}
	}
}

func TestAPodsDevicesMustBeOnOneNode(t *testing.T) {
	also := func(name corev1.ResourceName) harm {
		return func(w *world) { w.pod.Spec.Containers[0].Resources.Limits[name] = resource.MustParse("1") }
	}
	far, both := offers("coral", "far", ""), also("akri.sh/coral")
	gpu := func(w *world) {
		w.Nodes[1].Status.Capacity = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
		w.Nodes[1].Status.Allocatable = w.Nodes[1].Status.Capacity
		also("nvidia.com/gpu")(w)
	}
	for name, c := range (table{
		"apart":            {all(far, both), want("Failed NoCommonNode", "No node has both of the pod's devices: akri.sh/coral is on far; akri.sh/zigbee is on edge.")},
		"tenant":           {all(far, both, asTenant), want("Failed NoCommonNode")},
		"another plugin's": {all(far, gpu), want("Failed NoCommonNode", "nvidia.com/gpu is on far")},
		"three":            {all(far, both, gpu), want("Failed NoCommonNode", "No node has all")},
		"together":         {all(far, offers("coral", "edge", ""), both), want("Pending Unschedulable")},
		"together, taken":  {all(far, offers("coral", "edge", "lab/x"), both), want("Pending SlotsTaken", "both of the pod's devices free", "On edge", "by lab/x")},
	}) {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.harms)
			expect(t, w.Pod(w.pod), c.want)
		})
	}
}

func TestAClaimsDevicesMustBeOnOneNode(t *testing.T) {
	for serial, expected := range map[string][]string{
		"0002": want("Failed NoCommonNode", "zigbee-a9edf2 is on edge; zigbee-far is on far"),
		"0001": want("Pending Unschedulable"),
	} {
		w := draWorld(all(offers("zigbee", "far", ""), selecting(`@.serial == "0001"`)))
		w.Instances[1].Status.Attributes, w.Gaps[diagnose.ResourceSlices] = map[string]string{"serial": "0002"}, diagnose.Gap{Cause: "forbidden"}
		requests := &w.ClaimTemplates[0].Spec.Spec.Devices.Requests
		*requests = append(*requests, *(*requests)[0].DeepCopy())
		(*requests)[1].Exactly.Selectors = selectorsOf(`@.serial == "` + serial + `"`)
		expect(t, w.Pod(w.pod), expected)
	}
}

// workload gives the pod an owner of a kind, named web.
func (w *world) workload(kind string) (meta metav1.ObjectMeta, template corev1.PodTemplateSpec) {
	w.pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: "web", Controller: new(true)}}
	if w.Pods == nil {
		w.Pods = []corev1.Pod{*w.pod}
	}
	return metav1.ObjectMeta{Namespace: "home", Name: "web", UID: w.config().UID}, corev1.PodTemplateSpec{Spec: w.pod.Spec}
}

func noPods(w *world) { w.Pods = []corev1.Pod{} }

func TestEachKindOfWorkload(t *testing.T) {
	refusal := event("FailedCreate", "does not list home")
	for name, c := range (table{
		"runs":       {all(runs), want("OK Running", "Pod app: ")},
		"waits":      {all(heldBy("lab/x")), want("Pending SlotsTaken", "Pod app: ")},
		"no pod":     {all(noPods), want("Pending NoPods", "web -n home has its Events")},
		"refused":    {all(noPods, refusal), want("Failed RefusedByAPIServer", "does not list home")},
		"once":       {all(runs, refusal, event("SuccessfulCreate", "")), want("OK Running")},
		"unreadable": {all(noPods, func(w *world) { w.Gaps[diagnose.Pods] = diagnose.Gap{Cause: "forbidden"} }), want("Unknown NotReadable")},
	}) {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.harms)
			meta, _ := w.workload("StatefulSet")
			expect(t, w.StatefulSet(&appsv1.StatefulSet{ObjectMeta: meta}), c.want)
			w = newWorld(c.harms)
			w.workload("DaemonSet")
			expect(t, w.DaemonSet(&appsv1.DaemonSet{ObjectMeta: meta, Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 1}}), c.want)
			w = newWorld(c.harms)
			w.workload("Job")
			expect(t, w.Job(&batchv1.Job{ObjectMeta: meta}), c.want)
		})
	}
}

func TestWhatOnlyOneKindHas(t *testing.T) {
	w := newWorld(all(asks("akri.sh/zigbe", 1)))
	meta, _ := w.workload("StatefulSet")
	expect(t, w.StatefulSet(&appsv1.StatefulSet{ObjectMeta: meta, Status: appsv1.StatefulSetStatus{UpdateRevision: "new"}}),
		want("Failed MisspeltResource", "earlier template", "kubectl delete pod app"))

	w = newWorld(all(func(w *world) { w.pod.Spec.NodeSelector = map[string]string{"host": "cloud"} }))
	w.workload("DaemonSet")
	expect(t, w.DaemonSet(&appsv1.DaemonSet{ObjectMeta: meta}), want("Failed WrongNode", "a pod for each node"))

	w = newWorld(all(crashes("no such port"), asUser(0), func(w *world) { w.pod.Status.Phase = corev1.PodFailed }))
	w.workload("Job")
	ended := func(how batchv1.JobConditionType) diagnose.Diagnosis {
		return w.Job(&batchv1.Job{ObjectMeta: meta, Status: batchv1.JobStatus{
			Conditions: []batchv1.JobCondition{{Type: how, Status: corev1.ConditionTrue, Reason: "BackoffLimitExceeded"}},
		}})
	}
	expect(t, ended(batchv1.JobFailed), want("Failed JobFailed", "BackoffLimitExceeded", "no such port", "create it again"))
	expect(t, ended(batchv1.JobComplete), want("OK Completed"))
	expect(t, w.Job(&batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Suspend: new(true)}}), want("Pending NoPods", "suspended"))
}

func TestNode(t *testing.T) {
	for name, c := range (table{
		"nothing wrong": {nil, want("OK Ready", "offers 1 device: zigbee-a9edf2.")},
		"no device":     {all(matchesNothing, func(w *world) { w.report().Devices = 0 }), want("OK Ready", "0 devices", "Nothing there matches home/zigbee")},
		"misspelt":      {all(func(w *world) { w.Nodes[0].Name = "edge1" }), want("Failed NotFound", "node/edge1")},
		"not ready":     {all(func(w *world) { w.Nodes[0].Status.Conditions = nil }), want("Pending AgentAbsent", "not ready")},
		"no agent":      {all(noAgentPod, func(w *world) { w.AgentStatuses = nil }), want("Failed AgentAbsent", "tolerations")},
		"a bad scan":    {all(reports(api.ReasonDiscoveryFailed, "no sysfs")), want("Failed DiscoveryFailed", "home/zigbee", "no sysfs")},
		"lost":          {all(loses("zigbee-000000")), want("Pending DeviceLost", "zigbee-000000")},
		"lost far away": {all(loses("x"), func(w *world) { w.config().Status.LostDevices[0].Nodes[0] = "far" }), want("OK Ready")},
		"away":          {all(heldBy("home/x"), unplugged), want("Pending DeviceAway")},
		"cordoned":      {all(func(w *world) { w.Nodes[0].Spec.Unschedulable = true }), want("Pending Unschedulable", "uncordon edge")},
		"tenant":        {all(asTenant), want("Unknown NotReadable")},
		"a full disk": {all(func(w *world) {
			w.AgentStatuses[0].Status.Conditions = []metav1.Condition{{Type: api.ConditionStateSaved, Status: "False", Message: "no space"}}
		}), want("Failed AgentFault", "StateSaved", "no space")},
	}) {
		t.Run(name, func(t *testing.T) { expect(t, newWorld(c.harms).Node("edge"), c.want) })
	}
}

func TestOverview(t *testing.T) {
	bare := func(w *world) { w.Pods = []corev1.Pod{*w.pod} }
	owned := func(replicas int32) harm {
		return func(w *world) {
			meta, template := w.workload("StatefulSet")
			w.StatefulSets = []appsv1.StatefulSet{{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: &replicas, Template: template}}}
		}
	}
	gpu := func(w *world) {
		w.Nodes[0].Status.Capacity = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
	}
	for name, c := range map[string]struct {
		harms []harm
		want  string
	}{
		"nothing wrong":    {all(runs, bare), "1 1"},
		"a pod":            {all(heldBy("lab/x"), bare), "1 1, Pod app SlotsTaken"},
		"a slip":           {all(asks("akri.io/zigbee", 1), bare), "1 1, Pod app MisspeltResource"},
		"once for its pod": {all(loses("x"), matchesNothing, owned(1)), "1 1, Configuration zigbee DeviceLost, StatefulSet web DeviceLost"},
		"a CronJob's runs": {all(noPods, func(w *world) {
			for i, name := range []string{"earlier", "latest"} {
				meta, template := w.workload("Job")
				meta.Name, meta.CreationTimestamp = name, metav1.Unix(int64(i), 0)
				meta.OwnerReferences = []metav1.OwnerReference{{Kind: "CronJob", UID: "nightly", Controller: new(true)}}
				w.Jobs = append(w.Jobs, batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Template: template}})
			}
		}), "1 1, Job latest NoPods"},
		"scaled down":      {all(noPods, owned(0)), "1 0"},
		"no device":        {all(asks("cpu", 1), bare), "1 0"},
		"another plugin's": {all(gpu, asks("nvidia.com/gpu", 1), bare), "1 0"},
		"a broker":         {all(func(w *world) { w.pod.Labels = map[string]string{diagnose.BrokerLabel: "zigbee"} }, bare), "1 0"},
		"elsewhere":        {all(loses("x"), func(w *world) { w.config().Namespace = "lab" }), "0 0"},
		"unreadable":       {all(func(w *world) { w.Gaps[diagnose.Pods] = diagnose.Gap{Cause: "forbidden"} }), "1 0, Namespace home NotReadable"},
	} {
		o := newWorld(c.harms).Overview("home")
		got := fmt.Sprint(o.Configurations, o.Workloads)
		for _, d := range o.Problems {
			got += fmt.Sprintf(", %s %s %s", d.Kind, d.Name, d.Reason)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
