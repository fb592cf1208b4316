package broker

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// placeholder stands for the broker's own device among a container's resources.
	placeholder = "{{PLACEHOLDER}}"
	// claimName is that of the pod's entry which takes its place with DRA.
	claimName = "akri-device"
)

func (b *blueprint) fillPlaceholder(spec *corev1.PodSpec, device *api.Instance) {
	if b.config.Spec.UsesDRA() {
		claimInPlace(spec, device)
		return
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, amounts := range []corev1.ResourceList{container.Resources.Requests, container.Resources.Limits} {
			if amount, found := amounts[placeholder]; found {
				delete(amounts, placeholder)
				amounts[corev1.ResourceName(akri.ResourceName(device))] = amount
			}
		}
	}
}

// claimInPlace uses the ResourceClaimTemplate that has the device's name. The pod's containers share its slots.
func claimInPlace(spec *corev1.PodSpec, device *api.Instance) {
	if slotsIn(spec) > 0 {
		spec.ResourceClaims = append(spec.ResourceClaims, corev1.PodResourceClaim{Name: claimName, ResourceClaimTemplateName: &device.Name})
	}
	for _, container := range containersOf(spec) {
		resources := &container.Resources
		if placeholderAmount(resources) > 0 {
			resources.Claims = append(resources.Claims, corev1.ResourceClaim{Name: claimName})
		}
		delete(resources.Requests, placeholder)
		delete(resources.Limits, placeholder)
	}
}

func placeholderAmount(resources *corev1.ResourceRequirements) int64 {
	request, limit := resources.Requests[placeholder], resources.Limits[placeholder]
	return max(request.Value(), limit.Value())
}

func slotsIn(spec *corev1.PodSpec) (slots int64) {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		slots = max(slots, placeholderAmount(&container.Resources))
	}
	return slots
}

// Slots returns how many slots of its own device a broker takes through DRA, or 0 for none.
func Slots(config *api.Configuration) int64 {
	if !config.Spec.UsesDRA() {
		return 0
	}
	b, _ := newBlueprint(config) // The Runner reports a fault.
	return slotsIn(b.podSpec())
}
