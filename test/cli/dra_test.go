//go:build e2e

package cli

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const nameAttribute = `device.attributes["akri.sh"].name`

// offerThroughDRA returns the DeviceClass, once wait has said that a device can be allocated.
func (s scene) offerThroughDRA(handler api.DiscoveryHandler, changes ...func(*api.ConfigurationSpec)) string {
	s.t.Helper()
	s.NeedDRA()
	config := s.Configure(s.Namespace, 1, handler, append(changes, lab.WithDRA)...)
	class := api.DeviceClassName(config.Key())
	s.start("wait", s.config()).ends(0, "through ResourceClaimTemplate "+s.Namespace, class)
	s.kubectl("get", "deviceclass/"+class, "resourceclaimtemplate/"+s.Namespace)
	return class
}

func claiming(entry corev1.PodResourceClaim) func(*corev1.PodSpec) {
	entry.Name = "device"
	return func(spec *corev1.PodSpec) {
		spec.ResourceClaims = []corev1.PodResourceClaim{entry}
		spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: entry.Name}}
	}
}

func fromTemplate(name string) func(*corev1.PodSpec) {
	return claiming(corev1.PodResourceClaim{ResourceClaimTemplateName: &name})
}

// newClaim creates a ResourceClaim, and returns the change that has a pod use it.
func (s scene) newClaim(name, class string, selectors ...string) func(*corev1.PodSpec) {
	s.t.Helper()
	request := &resourcev1.ExactDeviceRequest{DeviceClassName: class}
	for _, expression := range selectors {
		request.Selectors = append(request.Selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "device", Exactly: request}}
	_, err := s.Kube.ResourceV1().ResourceClaims(s.Namespace).Create(s.Context(), claim, metav1.CreateOptions{})
	s.Must(err)
	return claiming(corev1.PodResourceClaim{ResourceClaimName: &name})
}

func draClaims(s scene) {
	class := s.offerThroughDRA(lab.Echo("stick"))
	mine := s.newClaim("mine", class, nameAttribute+` == "stick"`)
	s.RunPod("holder", nil, mine)
	s.CreatePod("sharer", nil, mine)
	s.CreatePod("second", nil, fromTemplate(s.Namespace))
	s.CreatePod("plain", s.one())
	s.why("holder", diagnose.OK, "Running", "holds "+s.Namespace+"-")
	s.why(s.config(), diagnose.OK, "Ready", "1 of 1 slot taken")
	s.why("sharer", diagnose.Pending, "ClaimInUse", "Pod holder")
	s.why("second", diagnose.Pending, "SlotsTaken", "by "+s.Namespace+"/holder")
	s.why("plain", diagnose.Failed, "NoExtendedResources", "which this cluster lacks")
	s.settles(0, "devices -o wide", "template/"+s.Namespace, "Healthy 1/1 holder", "name=stick")
	s.settles(0, "devices -o json", `"resourceClaim": "`+s.Namespace+`/mine"`, `"deviceClass": "`+class+`"`)
	s.asTenant().why("second", diagnose.Pending, "SlotsTaken", "by "+s.Namespace+"/holder")
}

func draMistakes(s scene) {
	class := s.offerThroughDRA(lab.Echo("garden", "kitchen"))
	s.CreatePod("picky", nil, s.newClaim("picky", class, nameAttribute+` == "kitchn"`))
	s.CreatePod("broken", nil, s.newClaim("broken", class, nameAttribute+`s == "kitchen"`))
	s.CreatePod("classless", nil, s.newClaim("classless", s.Namespace))
	s.CreatePod("typo", nil, fromTemplate(s.Namespace+"x"))
	s.CreatePod("confused", nil, claiming(corev1.PodResourceClaim{ResourceClaimName: &s.Namespace}))
	s.CreatePod("pinned", nil, s.newClaim("pinned", class), func(spec *corev1.PodSpec) { spec.NodeName = s.Node })
	s.why("picky", diagnose.Pending, "NothingSelected", `its name is "kitchen"`)
	s.why("broken", diagnose.Failed, "SelectorFails", "no such key: names")
	s.why("classless", diagnose.Failed, "NoDeviceClass", "Did you mean "+class+"?")
	s.why("typo", diagnose.Failed, "NoClaimTemplate", "Did you mean "+s.Namespace+"?")
	s.why("confused", diagnose.Failed, "NoResourceClaim", "resourceClaimTemplateName")
	s.why("pinned", diagnose.Failed, "NotAllocated", "nodeSelector")
}

func draNamespaces(s scene) {
	class := s.offerThroughDRA(lab.Echo("stick"), func(spec *api.ConfigurationSpec) { spec.AllowedNamespaces = []string{s.Namespace} })
	other := s
	other.Scenario = s.InNewNamespace()
	other.CreatePod("intruder", nil, other.newClaim("mine", class))
	other.CreatePod("lost", nil, fromTemplate(s.Namespace))
	other.why("intruder", diagnose.Failed, "NamespaceNotAllowed", "does not list "+other.Namespace)
	other.why("lost", diagnose.Failed, "NoClaimTemplate", "deviceClassName: "+class)
}

func draDriverAway(s scene) {
	s.offerThroughDRA(lab.Echo("stick"))
	s.settles(0, "doctor", "OK dra It is used by", "OK rbac", "OK policies")
	s.StopAgent()
	s.CreatePod("waiter", nil, fromTemplate(s.Namespace))
	s.why("waiter", diagnose.Pending, "AgentAbsent", "agent on "+s.Node)
	s.StartAgent()
}
