package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// serviceGroup finds the Configuration of a device's Service in an annotation, since Akri's labels
// give such a Service no Configuration.
func serviceGroup(service *corev1.Service) api.Key {
	if _, perDevice := service.Labels[instanceLabel]; perDevice {
		return api.Key{Namespace: service.Namespace, Name: service.Annotations[configurationLabel]}
	}
	return labelledGroup(service)
}

// runServices keeps a Service for as long as its device has brokers or is to have some, so that
// its address outlasts a rollout.
func (p *pass) runServices(ctx context.Context, b *blueprint, served []*api.Instance) {
	wanted := map[string]bool{}
	serve := func(service *corev1.Service) {
		wanted[service.Name] = true
		p.applyService(ctx, service)
	}
	if spec := b.config.Spec.InstanceServiceSpec; b.instanceService != nil {
		for _, device := range served {
			serve(b.newService(b.instanceService, spec.Raw, api.KindInstance, device, instanceLabel))
		}
	}
	if spec := b.config.Spec.ConfigurationServiceSpec; b.configurationService != nil && len(served) > 0 {
		serve(b.newService(b.configurationService, spec.Raw, api.KindConfiguration, b.config, configurationLabel))
	}
	existing := p.services.group(p.key)
	for _, device := range p.devices { // Akri's are in no group until they are adopted.
		service := p.services.get(api.Key{Namespace: device.Namespace, Name: serviceName(device.Name)})
		if service != nil && serviceGroup(service) != p.key && metav1.IsControlledBy(service, device) {
			existing = append(existing, service)
		}
	}
	for _, service := range existing {
		if !wanted[service.Name] && service.DeletionTimestamp == nil && ownedByUs(service) {
			p.changeBroker("delete Service "+service.Name, func() error { return p.serviceAPI.Delete(ctx, keyOf(service), exactly(service)) })
		}
	}
}

func ownedByUs(object metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(object)
	return owner != nil && owner.APIVersion == api.APIVersion
}

func (b *blueprint) newService(spec *corev1.ServiceSpec, raw []byte, ownerKind string, owner metav1.Object, label string) *corev1.Service {
	selector := map[string]string{controllerLabel: api.Group, label: api.ShortName(owner.GetName())}
	service := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: b.meta(serviceName(owner.GetName()), b.hash(raw), ownerKind, owner, selector),
		Spec:       *spec.DeepCopy(),
	}
	service.Annotations[configurationLabel] = api.ShortName(b.config.Name)
	service.Spec.Selector = union(spec.Selector, selector)
	return service
}

// applyService edits in place, where the API server keeps the addresses and ports that it gave out.
func (p *pass) applyService(ctx context.Context, want *corev1.Service) {
	current := p.services.get(keyOf(want))
	if current == nil || !ownedByUs(current) || metav1.GetControllerOfNoCopy(current).Name != want.OwnerReferences[0].Name {
		p.createBroker("Service "+want.Name, func() error { _, err := p.serviceAPI.Create(ctx, want); return err })
		return
	}
	if current.Annotations[hashAnnotation] == want.Annotations[hashAnnotation] && metav1.GetControllerOfNoCopy(current).UID == want.OwnerReferences[0].UID {
		return
	}
	want.UID, want.ResourceVersion, want.Finalizers = current.UID, current.ResourceVersion, current.Finalizers
	want.Labels, want.Annotations = union(current.Labels, want.Labels), union(current.Annotations, want.Annotations)
	p.changeBroker("update Service "+want.Name, func() error { _, err := p.serviceAPI.Update(ctx, want); return err })
}
