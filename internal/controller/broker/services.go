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
	"github.com/petiole/petiole/pkg/kube"
)

// serviceRunner keeps a Service for as long as its device has brokers or is to have some, so that
// its address outlasts a rollout.
type serviceRunner struct {
	api      kube.Resource[corev1.Service]
	cached   *view.Store[corev1.Service]
	progress *Progress
}

// run takes all of the Configuration's devices, and those among them that are served by a broker.
func (r *serviceRunner) run(ctx context.Context, b *blueprint, devices, served []*api.Instance) {
	wanted := map[string]bool{}
	serve := func(service *corev1.Service) {
		wanted[service.Name] = true
		r.apply(ctx, service)
	}
	if spec := b.config.Spec.InstanceServiceSpec; b.instanceService != nil {
		for _, device := range served {
			serve(b.newService(b.instanceService, spec.Raw, api.KindInstance, device, instanceLabel))
		}
	}
	if spec := b.config.Spec.ConfigurationServiceSpec; b.configurationService != nil && len(served) > 0 {
		serve(b.newService(b.configurationService, spec.Raw, api.KindConfiguration, b.config, configurationLabel))
	}
	existing := r.cached.Group(view.GroupKey(b.config.Namespace, b.config.Name))
	for _, service := range slices.Concat(existing, akri.UnadoptedServices(r.cached, b.config.Namespace, devices, serviceName)) {
		if !wanted[service.Name] && Owns(service) {
			remove(ctx, r.progress, pass.DeleteService, r.api, service)
		}
	}
}

// apply edits in place, so that the API server keeps the addresses and ports that it gave out.
func (r *serviceRunner) apply(ctx context.Context, want *corev1.Service) {
	current, owner := r.cached.Get(view.KeyOf(want)), want.OwnerReferences[0]
	if current == nil || !Owns(current) || metav1.GetControllerOfNoCopy(current).Name != owner.Name {
		create(ctx, r.progress, pass.CreateService.On(want.Name), r.api, want)
		return
	}
	if current.Annotations[hashAnnotation] == want.Annotations[hashAnnotation] && metav1.GetControllerOfNoCopy(current).UID == owner.UID {
		return
	}
	want.UID, want.ResourceVersion, want.Finalizers = current.UID, current.ResourceVersion, current.Finalizers
	want.Labels, want.Annotations = union(current.Labels, want.Labels), union(current.Annotations, want.Annotations)
	r.progress.write(pass.UpdateService.On(want.Name), func() error {
		_, err := r.api.Update(ctx, want)
		return err
	})
}
