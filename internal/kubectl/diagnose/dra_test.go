package diagnose_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

const zigbeeClass = "zigbee.home.akri.sh"

func draWorld(harms []harm) *world {
	return newWorld(append(all(func(w *world) { clustertest.UseDRA(w.Cluster) }, fromTemplate("zigbee")), harms...))
}

func (w *world) request() *resourcev1.ExactDeviceRequest {
	return w.ClaimTemplates[0].Spec.Spec.Devices.Requests[0].Exactly
}

func fromTemplate(name string) harm {
	return func(w *world) {
		w.pod.Spec.Containers[0].Resources.Limits = nil
		w.pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimTemplateName: &name}}
		turnedDown("1 cannot allocate all claims")(w)
	}
}

func fromClaim(name string) harm {
	return func(w *world) {
		w.pod.Spec.ResourceClaims[0] = corev1.PodResourceClaim{Name: "device", ResourceClaimName: &name}
	}
}

func inLimits(name string) harm {
	return func(w *world) { w.pod.Spec.ResourceClaims = nil; asks(name, 1)(w) }
}

func ofClass(name string) harm { return func(w *world) { w.request().DeviceClassName = name } }

func selectorsOf(term string) []resourcev1.DeviceSelector {
	return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: strings.ReplaceAll(term, "@", `device.attributes["akri.sh"]`)}}}
}

func selecting(term string) harm { return func(w *world) { w.request().Selectors = selectorsOf(term) } }

func ownClass(term string) harm {
	return func(w *world) {
		class := resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "own"}, Spec: resourcev1.DeviceClassSpec{Selectors: selectorsOf(term)}}
		w.DeviceClasses = append(w.DeviceClasses, class)
		ofClass("own")(w)
	}
}

// allocatedTo makes the ResourceClaim mine. It has the device if a pod is named.
func allocatedTo(pod string) harm {
	return func(w *world) {
		claim := resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "mine"}, Spec: w.ClaimTemplates[0].Spec.Spec}
		if pod != "" {
			claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Name: pod, UID: "other"}}
			claim.Status.Allocation = &resourcev1.AllocationResult{}
			claim.Status.Allocation.Devices.Results = []resourcev1.DeviceRequestAllocationResult{
				{Driver: api.Driver, Pool: "home/zigbee/edge", Device: "a9edf2-0"},
			}
		}
		w.ResourceClaims = append(w.ResourceClaims, claim)
	}
}

func prepared(w *world) {
	w.device().Status.Holders[0].ResourceClaim = api.ResourceClaimReference{Namespace: "home", Name: "mine", UID: "claim"}
}

func withGate(w *world)   { w.DeviceClasses[0].Spec.ExtendedResourceName = new("akri.sh/zigbee") }
func noSlice(w *world)    { w.ResourceSlices = nil }
func noClass(w *world)    { w.DeviceClasses = nil }
func noTemplate(w *world) { w.ClaimTemplates = nil }
func noDRA(w *world)      { w.config().Spec.Allocation = "" }

func published(status metav1.ConditionStatus, reason, message string) harm {
	return func(w *world) {
		w.config().Status.Conditions = nil
		says(api.ConditionPublished, status, reason, message)(w)
	}
}

func withoutLists(cause string) harm {
	return func(w *world) {
		w.DeviceClasses, w.ResourceSlices, w.ResourceClaims, w.ClaimTemplates = nil, nil, nil, nil
		for _, source := range []diagnose.Source{diagnose.DeviceClasses, diagnose.ResourceSlices, diagnose.ResourceClaims, diagnose.ClaimTemplates} {
			w.Gaps[source] = diagnose.Gap{Cause: cause}
		}
	}
}

func TestPodWithDRA(t *testing.T) {
	placed := func(w *world) { w.pod.Spec.NodeName, w.pod.Status.Conditions = "edge", nil }
	refused := func(w *world) {
		w.Events = []corev1.Event{{InvolvedObject: corev1.ObjectReference{UID: "pod"}, Reason: "FailedPrepareDynamicResources", Message: "no room"}}
	}
	foreign := func(w *world) { w.pod.Namespace, w.ClaimTemplates[0].Namespace = "lab", "lab" }
	closed := func(w *world) { w.config().Spec.AllowedNamespaces = []string{"qa"} }
	orElse := func(class string) harm {
		return func(w *world) {
			w.ClaimTemplates[0].Spec.Spec.Devices.Requests[0] = resourcev1.DeviceRequest{
				FirstAvailable: []resourcev1.DeviceSubRequest{{DeviceClassName: "none"}, {DeviceClassName: class}},
			}
		}
	}
	ownNamespace := func(w *world) {
		asTenant(w)
		noSlice(w)
		noClass(w)
		w.Gaps[diagnose.DeviceClasses], w.Gaps[diagnose.ResourceSlices] = diagnose.Gap{Cause: "forbidden"}, diagnose.Gap{Cause: "forbidden"}
	}
	noRights, tooOld, noCDI := withoutLists("forbidden"), withoutLists(diagnose.NotServed), reports(api.ReasonDRAUnavailable, "no CDI")
	const implicit = resourcev1.ResourceDeviceClassPrefix + zigbeeClass
	for name, c := range (table{
		"runs":                {all(runs, prepared, asUser(1000)), want("OK Running", "holds zigbee-a9edf2")},
		"runs, earlier fault": {all(refused, runs, prepared), want("OK Running")},
		"crashes":             {all(crashes("permission denied"), prepared, asUser(1000)), want("Failed ContainerCrashing")},
		"a taint":             {all(turnedDown("untolerated taint")), want("Pending Unschedulable", "free on edge", "constraints")},
		"misspelt template":   {all(fromTemplate("zigbe")), want("Failed NoClaimTemplate", "Did you mean zigbee?")},
		"template elsewhere":  {all(func(w *world) { w.pod.Namespace = "lab" }), want("Failed NoClaimTemplate", "deviceClassName: "+zigbeeClass)},
		"template, no DRA":    {all(noDRA, noTemplate), want("Failed NoClaimTemplate", "spec.allocation: DRA")},
		"template is late":    {all(noTemplate), want("Pending NotPublished", "ResourceClaimTemplate zigbee")},
		"no controller":       {all(noTemplate, noController), want("Failed ControllerAbsent")},
		"template as claim":   {all(fromClaim("zigbee")), want("Failed NoResourceClaim", "That is a template's name")},
		"short class":         {all(ofClass("zigbee")), want("Failed NoDeviceClass", "Did you mean "+zigbeeClass)},
		"class, no DRA":       {all(noDRA, noClass), want("Failed NoDeviceClass", "spec.allocation: DRA")},
		"class is late":       {all(noClass), want("Pending NotPublished", "DeviceClass")},
		"slice is late":       {all(noSlice), want("Pending NotPublished", "No ResourceSlice")},
		"no CDI":              {all(noSlice, noCDI), want("Failed DRAUnavailable", "on edge: no CDI")},
		"no device":           {all(matchesNothing), want("Pending NothingMatched", "fails serial")},
		"taken":               {all(allocatedTo("x"), heldBy("home/x"), prepared), want("Pending SlotsTaken", "by home/x.")},
		"taken, unprepared":   {all(allocatedTo("x")), want("Pending SlotsTaken", "by home/x.")},
		"counted once":        {all(allocatedTo("x"), heldBy("home/x"), prepared, func(w *world) { w.device().Spec.Capacity = 2 }), want("Pending Unschedulable")},
		"too many":            {all(func(w *world) { w.request().Count = 2 }), want("Failed TooFewSlots")},
		"deadlock":            {all(rollsOut("old", "25%")), want("Failed RolloutDeadlock")},
		"claim in use":        {all(allocatedTo("x"), fromClaim("mine")), want("Pending ClaimInUse", "Pod x")},
		"admin access":        {all(func(w *world) { w.request().AdminAccess = new(true) }), want("Failed AdminAccess")},
		"not allowed":         {all(foreign, closed), want("Failed NamespaceNotAllowed", "does not list lab")},
		"nearest miss":        {all(selecting(`@.vendor == "10c4" && @.serial == "2"`)), want("Pending NothingSelected", `zigbee-a9edf2 on edge`, `its serial is "0001"`)},
		"selected, taken":     {all(selecting(`@.serial == "0001"`), heldBy("lab/x")), want("Pending SlotsTaken", "selectors")},
		"selector fails":      {all(selecting(`@.serail == "2"`)), want("Failed SelectorFails", "no such key: serail")},
		"selector not judged": {all(selecting(`isSemver(@.model)`)), want("Unknown SelectorNotJudged")},
		"selected, away": {all(selecting(`@.serial == "7"`), func(w *world) {
			away := *w.device()
			away.Name, away.Status = "zigbee-000007", api.InstanceStatus{Presence: api.Absent, Attributes: map[string]string{"serial": "7"}}
			w.Instances = append(w.Instances, away)
		}), want("Pending DeviceAway", "zigbee-000007")},
		"own class":           {all(ownClass(`@.vendor == "0403"`)), want("Pending NothingSelected", `its vendor is "10c4"`)},
		"own class, closed":   {all(ownClass(`@.vendor == "10c4"`), foreign, closed), want("Failed NamespaceNotAllowed")},
		"another driver's":    {all(ownClass(`device.driver == "gpu.example"`)), want("Pending Unschedulable", "No device of Petiole's")},
		"an alternative":      {all(orElse(zigbeeClass)), want("Pending Unschedulable")},
		"no alternative":      {all(orElse("neither")), want("Failed NoDeviceClass", "alternatives")},
		"limits, no gate":     {all(inLimits("akri.sh/zigbee")), want("Failed NoExtendedResources", "resourceClaimTemplateName: zigbee")},
		"limits, taken":       {all(inLimits("akri.sh/zigbee"), withGate, heldBy("lab/x")), want("Pending SlotsTaken")},
		"limits, runs":        {all(inLimits("akri.sh/zigbee"), withGate, runs, prepared), want("OK Running")},
		"limits, from before": {all(inLimits("akri.sh/zigbee"), runs), want("OK Running")},
		"limits, nodeName":    {all(inLimits("akri.sh/zigbee"), runs, heldBy("lab/x")), want("Failed NotAllocated")},
		"limits, one device":  {all(inLimits("akri.sh/zigbee-a9edf2"), withGate), want("Failed WrongResource", "instance")},
		"limits, old cluster": {all(inLimits("akri.sh/zigbee"), tooOld, noCDI), want("Failed DRAUnavailable")},
		"limits, no rights":   {all(inLimits("akri.sh/zigbee"), noRights), want("Unknown NoExtendedResources")},
		"implicit, no gate":   {all(inLimits(implicit)), want("Failed NoExtendedResources")},
		"implicit, taken":     {all(inLimits(implicit), withGate, heldBy("lab/x")), want("Pending SlotsTaken")},
		"implicit, misspelt":  {all(inLimits(implicit + "x")), want("Failed NoDeviceClass")},
		"prepare failed":      {all(placed, refused), want("Pending PrepareFailed", "no room", "60 to 90 s")},
		"driver away":         {all(placed, refused, noAgentPod), want("Pending AgentAbsent", "cannot start until")},
		"nodeName":            {all(placed, refused, allocatedTo(""), fromClaim("mine")), want("Failed NotAllocated")},
		"tenant, miss":        {all(ownNamespace, selecting(`@.serial == "2"`)), want("Pending NothingSelected", "DeviceClasses (forbidden)")},
		"tenant, foreign":     {all(ownNamespace, ofClass("cam.plant.akri.sh")), want("Unknown NotReadable", "cannot allocate all claims")},
		"no rights, taken":    {all(noRights, heldBy("home/x")), want("Pending SlotsTaken")},
		"no rights, claim":    {all(noRights, fromClaim("mine")), want("Unknown NotReadable", "ResourceClaim mine")},
	}) {
		t.Run(name, func(t *testing.T) {
			w := draWorld(c.harms)
			expect(t, w.Pod(w.pod), c.want)
		})
	}
}

func TestConfigurationWithDRA(t *testing.T) {
	for name, c := range (table{
		"nothing wrong":    {nil, want("OK Ready", "through ResourceClaimTemplate zigbee and DeviceClass "+zigbeeClass+", with 0 of 1")},
		"with the gate":    {all(withGate), want("OK Ready", "and as akri.sh/zigbee")},
		"no class":         {all(noClass), want("Pending NotPublished")},
		"no template":      {all(noTemplate), want("Pending NotPublished")},
		"no slice":         {all(noSlice), want("Pending NotPublished")},
		"half a pool":      {all(func(w *world) { w.ResourceSlices[0].Spec.Pool.Slices = 2 }), want("Pending NotPublished")},
		"held from before": {all(noSlice, heldBy("home/x")), want("OK Ready")},
		"publishing":       {all(published("Unknown", "Publishing", "")), want("Pending NotPublished")},
		"refused":          {all(published("False", "NotPublished", "it exists")), want("Failed NotPublished", "it exists")},
		"no controller":    {all(noController), want("Failed ControllerAbsent", "DRA")},
		"slice refused":    {all(noSlice, reports(api.ReasonSliceNotWritten, "quota")), want("Failed ResourceSliceNotWritten", "quota")},
		"old cluster":      {all(withoutLists(diagnose.NotServed), published("False", "DRAUnavailable", "upgrade")), want("Failed DRAUnavailable", "upgrade")},
		"no rights":        {all(asTenant, withoutLists("forbidden")), want("OK Ready", "ResourceSlices (forbidden)")},
	}) {
		t.Run(name, func(t *testing.T) {
			w := draWorld(c.harms)
			expect(t, w.Configuration(w.config().Key(), 1), c.want)
		})
	}
}

func TestAClusterThatUsesNoDRAMissesNothing(t *testing.T) {
	if unread := newWorld(all(withoutLists(diagnose.NotServed))).Unread(); unread != nil {
		t.Error(unread)
	}
}
