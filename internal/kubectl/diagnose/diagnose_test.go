package diagnose_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

type table map[string]struct {
	harms []harm
	want  []string
}

func all(harms ...harm) []harm      { return harms }
func want(words ...string) []string { return words }

func TestPod(t *testing.T) {
	rejected := func(w *world) {
		w.pod.Spec.NodeName = "edge"
		w.pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "UnexpectedAdmissionError", Message: "Pod was rejected: no healthy devices"}
	}
	gpu := func(w *world) {
		w.Nodes[0].Status.Capacity = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
	}
	for name, c := range (table{
		"nothing wrong":    {all(runs), want("OK Running", "Nothing is wrong", "holds zigbee-a9edf2")},
		"no request":       {all(asks("cpu", 1), runs, heldBy("")), want("OK NoDeviceRequested")},
		"completed":        {all(func(w *world) { w.pod.Status.Phase = corev1.PodSucceeded }), want("OK Completed")},
		"a taint":          {all(turnedDown("1 node(s) had untolerated taint")), want("Pending Unschedulable", "free on edge", "untolerated taint")},
		"no scheduler":     {all(turnedDown("")), want("Pending NotScheduledYet")},
		"misspelt name":    {all(asks("akri.sh/zigbe", 1)), want("Failed MisspeltResource", "Did you mean akri.sh/zigbee?")},
		"misspelt domain":  {all(asks("akri.io/zigbee", 1)), want("Failed MisspeltResource", "Did you mean akri.sh/zigbee?")},
		"nothing like it":  {all(asks("akri.sh/camera", 1)), want("Failed UnknownResource")},
		"another plugin's": {all(gpu, asks("nvidia.com/gpu", 1)), want("Pending Unschedulable", "Insufficient nvidia.com/gpu. No device of Petiole's")},
		"no plugin for it": {all(asks("nvidia.com/gpu", 1)), want("Failed UnknownResource", "no node has", "another device plugin")},
		"gated":            {all(turnedDown("gated"), func(w *world) { w.pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}} }), want("Pending NotScheduledYet", "example.com/queue")},
		"no own resources": {all(asks("akri.sh/zigbee-a9edf2", 1), func(w *world) {
			w.config().Spec.PerDeviceResources, w.device().Status.ResourceName = new(false), ""
		}), want("Failed WrongResource", "perDeviceResources", "Write akri.sh/zigbee ")},
		"held back":           {all(func(w *world) { w.device().Spec.Capacity = 0 }), want("Failed TooFewSlots", "capacity of 0", "Raise spec.capacity")},
		"one device, away":    {all(asks("akri.sh/zigbee-000000", 1)), want("Pending DeviceAway", "has zigbee-a9edf2")},
		"one device, taken":   {all(asks("akri.sh/zigbee-a9edf2", 1), heldBy("lab/x")), want("Pending SlotsTaken", "by lab/x")},
		"taken":               {all(heldBy("lab/x")), want("Pending SlotsTaken", "All slots", "by lab/x", "kubectl edit akric zigbee -n home")},
		"taken, unnamed":      {all(heldBy("")), want("Pending SlotsTaken", "by a pod on edge")},
		"partly taken":        {all(asks("akri.sh/zigbee", 2), heldBy("lab/x"), func(w *world) { w.device().Spec.Capacity = 2 }), want("Pending SlotsTaken", "more than 1 free")},
		"too many":            {all(asks("akri.sh/zigbee", 2)), want("Failed TooFewSlots", "more than 1 slot")},
		"another node":        {all(func(w *world) { w.pod.Spec.NodeSelector = map[string]string{"host": "cloud"} }), want("Failed WrongNode", "only on edge")},
		"name fell back":      {all(func(w *world) { w.config().Status.ResourceName = "home.akri.sh/zigbee" }), want("Failed WrongResource", "Write home.akri.sh/zigbee")},
		"nothing matches":     {all(matchesNothing), want("Pending NothingMatched", "on edge: /dev/ttyUSB0 fails serial")},
		"bad spec":            {all(matchesNothing, reports(api.ReasonInvalid, "bad rule")), want("Failed InvalidConfiguration", "bad rule")},
		"no agent":            {all(noAgentPod, heldBy("lab/x")), want("Pending AgentAbsent", "agent on edge", "no pod")},
		"no agent, running":   {all(noAgentPod, runs), want("Pending AgentAbsent", "keeps what it was given")},
		"deadlock":            {all(rollsOut("old", "25%")), want("Failed RolloutDeadlock", "old pod old", "kubectl patch deployment web -n home")},
		"rollout goes on":     {all(rollsOut("old", "1")), want("Pending SlotsTaken")},
		"too many replicas":   {all(rollsOut("new", "25%")), want("Pending SlotsTaken")},
		"forerunner ends":     {all(rollsOut("old", "25%"), func(w *world) { w.Pods[0].DeletionTimestamp = &metav1.Time{} }), want("Pending SlotsTaken")},
		"rejected":            {all(rejected), want("Failed RejectedByKubelet", "no healthy devices", "create it again", "early unit")},
		"rejected, taken":     {all(rejected, heldBy("lab/x")), want("Failed RejectedByKubelet", "by lab/x")},
		"evicted":             {all(rejected, func(w *world) { w.pod.Status.Reason, w.pod.Status.Message = "Evicted", "low on memory" }), want("Failed PodFailed", "low on memory")},
		"held, away":          {all(crashes(""), unplugged), want("Pending DeviceAway", "away from edge")},
		"held, renumbered":    {all(runs, func(w *world) { w.device().Status.Holders[0].Outdated = true }), want("Unknown DeviceChanged")},
		"bypassed, misspelt":  {all(asks("akri.sh/zigbe", 1), runs, heldBy("")), want("Failed MisspeltResource")},
		"no group, crashing":  {all(crashes(""), asUser(1000)), want("Failed MissingGroup", "/dev/ttyUSB0", "supplementalGroups: [20]", "--previous")},
		"no group, running":   {all(runs, asUser(1000)), want("Unknown MissingGroup", "If the device opens already")},
		"image's user denied": {all(crashes("open: Permission denied")), want("Failed MissingGroup", "Permission denied")},
		"image's user":        {all(crashes("")), want("Failed ContainerCrashing", "code 1", "If the image's user is not root")},
		"has the group":       {all(crashes(""), asUser(1000, 20)), want("Failed ContainerCrashing")},
		"root":                {all(crashes("permission denied"), asUser(0)), want("Failed ContainerCrashing")},
		"root's node":         {all(runs, asUser(1000), func(w *world) { w.device().Spec.BrokerProperties["DEVICE_GID"] = "0" }), want("OK Running")},
		"open to all":         {all(runs, asUser(1000), hasMode("0666")), want("OK Running")},
		"root only":           {all(crashes(""), asUser(1000, 20), hasMode("0600")), want("Failed RootOnlyDevice", "0600", "runAsUser: 0", "containerd 2")},
		"root's group":        {all(crashes(""), asUser(1000), hasMode("0660"), func(w *world) { w.device().Spec.BrokerProperties["DEVICE_GID"] = "0" }), want("Failed MissingGroup", "supplementalGroups: [0]")},
		"only readable":       {all(crashes(""), asUser(1000), hasMode("0664")), want("Failed MissingGroup", "0664")},
		"through CDI":         {all(crashes(""), asUser(1000), hasMode("0600"), throughCDI), want("Failed ContainerCrashing")},
		"admitted before CDI": {all(crashes(""), asUser(1000), func(w *world) { w.AgentStatuses[0].Status.Runtime.Injection = api.InjectionCDI }), want("Failed MissingGroup", "replace it")},
		"renumbered, CDI":     {all(runs, throughCDI, func(w *world) { w.device().Status.Holders[0].Outdated = true }), want("Unknown DeviceChanged", "next restart")},
		"CDI spec not found": {all(crashes(""), func(w *world) {
			*w.pod.Status.ContainerStatuses[0].State.Waiting = corev1.ContainerStateWaiting{Reason: "CreateContainerError", Message: "unresolvable CDI devices akri.sh/device=x"}
		}), want("Failed ContainerNotStarted", "/var/run/cdi")},
		"image has the group": {all(runs, asUser(1000), func(w *world) {
			w.pod.Status.ContainerStatuses[0].User = &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: 1000, SupplementalGroups: []int64{20}}}
		}), want("OK Running")},
		"no image": {all(crashes(""), asUser(1000), func(w *world) {
			w.pod.Status.ContainerStatuses[0].State.Waiting.Reason = "ErrImagePull"
		}), want("Failed ContainerNotStarted", "ErrImagePull")},
		"tenant, taken":     {all(asTenant, heldBy("home/x")), want("Pending SlotsTaken", "by home/x", "Nodes (forbidden)", "Instances outside namespace home")},
		"tenant, misspelt":  {all(asTenant, asks("akri.sh/zigbe", 1)), want("Unknown MisspeltResource", "akri.sh/zigbee")},
		"tenant, elsewhere": {all(asTenant, asks("akri.sh/camera", 1)), want("Unknown NotReadable", "Insufficient akri.sh/camera")},
		"tenant, no agent":  {all(asTenant, says(api.ConditionDiscovered, "Unknown", "AgentsAbsent", "on edge")), want("Pending AgentAbsent", "on edge")},
	}) {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.harms)
			expect(t, w.Pod(w.pod), c.want)
		})
	}
}

func TestConfiguration(t *testing.T) {
	brokers := func(status metav1.ConditionStatus, reason, message string) harm {
		return func(w *world) { withBrokers(w); says(api.ConditionBrokersReady, status, reason, message)(w) }
	}
	running, found := brokers("True", "BrokersRunning", ""), says(api.ConditionDiscovered, "True", "DevicesFound", "")
	crashing := brokers("False", "BrokerCrashing", "pod app has container main, which exited with code 1")
	reported := func(w *world) { w.report().ObservedGeneration = w.config().Generation }
	listed := func(w *world) { w.Pods = []corev1.Pod{*w.pod} }
	restricted := func(w *world) { w.config().Spec.AllowedNamespaces = []string{"lab"} }
	selects := func(host string) harm {
		return func(w *world) { w.config().Spec.NodeSelector = map[string]string{"host": host} }
	}
	warns := func(w *world) { w.report().Warnings = []string{"unknown key serail"} }
	deadNeighbour := func(w *world) {
		w.Nodes = append(w.Nodes, clustertest.Node("far"))
		w.AgentStatuses = append(w.AgentStatuses, api.AgentStatus{ObjectMeta: metav1.ObjectMeta{Name: "far"}})
	}
	for name, c := range (table{
		"nothing wrong":     {all(noController), want("OK Ready", "1 device on edge as akri.sh/zigbee, with 0 of 1 slot")},
		"misspelt":          {all(func(w *world) { w.config().Name = "zigbee2" }), want("Failed NotFound", "configuration/zigbee2")},
		"another namespace": {all(func(w *world) { w.config().Namespace = "lab" }), want("Failed NotFound", "-n lab")},
		"nearest miss":      {all(matchesNothing), want("Pending NothingMatched", "/dev/ttyUSB0 fails serial")},
		"warning":           {all(warns), want("OK Ready", "The agent on edge warns: unknown key serail.")},
		"miss and warning":  {all(matchesNothing, warns), want("Pending NothingMatched", "fails serial", "unknown key serail")},
		"miss, dead node":   {all(matchesNothing, deadNeighbour), want("Pending AgentAbsent", "far", "on edge: /dev/ttyUSB0 fails serial")},
		"undecodable": {all(func(w *world) {
			w.config().Name, w.Gaps[diagnose.Configurations] = "other", diagnose.Gap{Cause: "bad capacity"}
		}), want("Unknown NotReadable", "bad capacity")},
		"away":              {all(heldBy("home/x"), unplugged), want("Pending DeviceAway")},
		"too few":           {all(func(w *world) { w.config().Spec.MinDevices = 2 }), want("Pending TooFewDevices", "needs 2")},
		"no handler":        {all(reports(api.ReasonNoHandler, "no udv")), want("Failed NoHandler", "on edge: no udv")},
		"old success":       {all(found, edited), want("Pending Discovering", "generation 2")},
		"old failure":       {all(reports(api.ReasonInvalid, ""), edited), want("Pending Discovering")},
		"old devices":       {all(edited, reported, reports(api.ReasonNothingMatched, "")), want("Pending Discovering", "do not agree yet")},
		"created again":     {all(func(w *world) { w.config().UID = "second" }), want("Pending NotReported")},
		"earlier Instances": {all(func(w *world) { w.config().UID, w.report().UID = "second", "second" }), want("Pending Discovering", "no Instances yet")},
		"unreported":        {all(unreported), want("Pending NotReported", "--namespaces leaves out home")},
		"not served":        {all(unreported, func(w *world) { w.SystemPods[0].Spec.Containers[0].Args = []string{"--namespaces", "a,b"} }), want("Failed NamespaceNotServed", "--namespaces=a,b")},
		"flags rolling out": {all(unreported, func(w *world) {
			w.SystemPods[0].Spec.Containers[0].Args, w.SystemPods[0].DeletionTimestamp = []string{"--namespaces=a"}, &metav1.Time{}
		}), want("Pending AgentAbsent", "being deleted")},
		"served":              {all(func(w *world) { w.SystemPods[0].Spec.Containers[0].Args = []string{"--namespaces=a,home"} }), want("OK Ready")},
		"no agent at all":     {all(noAgentPod, func(w *world) { w.AgentStatuses = nil }), want("Pending AgentAbsent", "No node has an agent")},
		"stale report":        {all(noAgentPod), want("Pending AgentAbsent", "edge")},
		"agents outside pods": {all(noAgentPod, func(w *world) { w.SystemPods[0].Spec.Containers[0].Args = []string{"--agent-selector="} }), want("OK Ready")},
		"node down":           {all(func(w *world) { w.Nodes[0].Status.Conditions = nil }), want("Pending AgentAbsent", "not ready")},
		"dead neighbour":      {all(deadNeighbour), want("Pending AgentAbsent", "far")},
		"unselected one":      {all(deadNeighbour, selects("edge")), want("OK Ready")},
		"selects no node":     {all(unreported, selects("egde")), want("Failed NoNodeSelected", "host=egde")},
		"brokers run":         {all(running), want("OK Ready")},
		"brokers before":      {all(running, edited, reported), want("Pending NoStatus", "generation 2")},
		"brokers of none":     {all(running, func(w *world) { w.config().Status.Devices = 0 }), want("Pending BrokersStarting")},
		"brokers untended":    {all(running, noController), want("Failed ControllerAbsent")},
		"broker crashes":      {all(crashing, crashes(""), listed), want("Failed BrokerCrashing", "code 1", "kubectl logs app -n home")},
		"broker names a peer": {all(brokers("False", "BrokerCrashing", "pod app exited with code 1: peer is down"), crashes(""), listed, func(w *world) {
			w.Pods = []corev1.Pod{*w.pod, *w.pod}
			w.Pods[0].Name = "peer"
		}), want("Failed BrokerCrashing", "kubectl logs app -n home")},
		"refusal names a pod": {all(brokers("False", "BrokerRefused", "app is protected"), crashes(""), listed), want("Failed BrokerRefused", "quota or policy")},
		"broker lacks group":  {all(crashing, crashes(""), asUser(1), listed), want("Failed MissingGroup", "Broker app", "[20]")},
		"broker, dead node":   {all(crashing, deadNeighbour), want("Failed BrokerCrashing")},
		"broker refused":      {all(brokers("False", "BrokerRefused", "exceeded quota")), want("Failed BrokerRefused", "exceeded quota")},
		"not restricted yet":  {all(restricted), want("Pending NoStatus")},
		"no policy":           {all(restricted, says(api.ConditionRestricted, "False", "PolicyMissing", "none")), want("Failed NotRestricted", "PolicyMissing")},
		"tenant":              {all(asTenant, edited, found), want("OK Ready", "AgentStatuses (forbidden)")},
		"tenant, old status":  {all(asTenant, found, edited), want("Unknown NoStatus", "generation 2")},
		"tenant, no status":   {all(asTenant), want("OK Ready")},
		"tenant, Event":       {all(asTenant, event("NoHandler", "on node edge: no udv")), want("Failed NoHandler", "no udv")},
		"tenant, recovered":   {all(asTenant, event("NoHandler", ""), event("Recovered", "")), want("OK Ready")},
		"tenant, miss":        {all(matchesNothing, asTenant, says(api.ConditionDiscovered, "True", "NothingMatched", "on edge: a miss")), want("Pending NothingMatched", "a miss")},
		"tenant, unreported":  {all(unreported, asTenant), want("Pending NotReported")},
		"tenant, not served":  {all(unreported, asTenant, says(api.ConditionReady, "False", "NamespaceNotServed", "only a")), want("Failed NamespaceNotServed", "only a")},
	}) {
		t.Run(name, func(t *testing.T) {
			expect(t, newWorld(c.harms).Configuration(api.Key{Namespace: "home", Name: "zigbee"}, 1), c.want)
		})
	}
}

// Doctor diagnoses every Configuration.
func BenchmarkAllOfAThousandConfigurations(b *testing.B) {
	c := clustertest.Healthy()
	for i := range 999 {
		other, name := clustertest.Healthy(), fmt.Sprint("cam", i)
		config, device := other.Configurations[0], other.Instances[0]
		config.Name, device.Name, device.Spec.ConfigurationName = name, name+"-a9edf2", name
		c.Configurations, c.Instances = append(c.Configurations, config), append(c.Instances, device)
	}
	for b.Loop() {
		for i := range c.Configurations {
			c.Configuration(c.Configurations[i].Key(), 0)
		}
	}
}

func TestDeployment(t *testing.T) {
	refused := func(w *world) {
		w.Deployments[0].Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: "True", Message: "does not list home"}}
	}
	for name, c := range (table{
		"the worst pod": {all(rollsOut("old", "0")), want("Failed RolloutDeadlock", "Pod app: ")},
		"an ended pod":  {all(rollsOut("old", "0"), func(w *world) { w.Pods[1].Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"} }), want("OK Running")},
		"no pod":        {all(rollsOut("old", "0"), func(w *world) { w.Pods = nil }), want("Pending NoPods")},
		"refused":       {all(rollsOut("old", "0"), refused), want("Failed RefusedByAPIServer", "does not list home")},
	}) {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.harms)
			expect(t, w.Deployment(&w.Deployments[0]), c.want)
		})
	}
}
