package broker

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
)

// runServices keeps a Service for as long as its device has brokers or is to have some, so that its address
// outlasts a rollout. It takes all of the Configuration's devices, and those among them that a broker serves.
func (r *Runner) runServices(ctx context.Context, devices, served []*api.Instance) {
	b := r.blueprint
	wanted := map[string]bool{}
	serve := func(service *corev1.Service) {
		wanted[service.Name] = true
		r.applyService(ctx, service)
	}
	if spec := b.config.Spec.InstanceServiceSpec; b.instanceService != nil {
		for _, device := range served {
			serve(b.newService(b.instanceService, spec.Raw, api.KindInstance, device, instanceLabel))
		}
	}
	if spec := b.config.Spec.ConfigurationServiceSpec; b.configurationService != nil && len(served) > 0 {
		serve(b.newService(b.configurationService, spec.Raw, api.KindConfiguration, b.config, configurationLabel))
	}
	unadopted := akri.UnadoptedServices(r.cache.services, r.key.Namespace, devices, serviceName)
	for _, service := range slices.Concat(r.cache.services.Group(r.key), unadopted) {
		if !wanted[service.Name] && Owns(service) {
			remove(ctx, r.progress, pass.DeleteService, r.serviceAPI, service)
		}
	}
}

// applyService edits in place, so that the API server keeps the addresses and ports that it gave out.
func (r *Runner) applyService(ctx context.Context, want *corev1.Service) {
	current, owner := r.cache.services.Get(view.KeyOf(want)), want.OwnerReferences[0]
	if current == nil || !Owns(current) || metav1.GetControllerOfNoCopy(current).Name != owner.Name {
		create(ctx, r.progress, pass.CreateService.On(want.Name), r.serviceAPI, want)
		return
	}
	if current.Annotations[hashAnnotation] == want.Annotations[hashAnnotation] && metav1.GetControllerOfNoCopy(current).UID == owner.UID {
		return
	}
	want.UID, want.ResourceVersion, want.Finalizers = current.UID, current.ResourceVersion, current.Finalizers
	want.Labels, want.Annotations = union(current.Labels, want.Labels), union(current.Annotations, want.Annotations)
	r.progress.write(pass.UpdateService.On(want.Name), func() error {
		_, err := r.serviceAPI.Update(ctx, want)
		return err
	})
}
