package dra

import (
	"context"
	"maps"
	"reflect"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
)

// newTemplate asks for slots of config's devices. It has the name of its owner.
func newTemplate(config *api.Configuration, ownerKind string, owner metav1.Object, request resourcev1.ExactDeviceRequest,
) *resourcev1.ResourceClaimTemplate {
	request.DeviceClassName, request.AllocationMode = api.DeviceClassName(config.Key()), resourcev1.DeviceAllocationModeExactCount
	template := &resourcev1.ResourceClaimTemplate{
		TypeMeta: metav1.TypeMeta{APIVersion: pool.API.String(), Kind: "ResourceClaimTemplate"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: config.Namespace, Name: owner.GetName(), Labels: labelsOf(config),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, schema.FromAPIVersionAndKind(api.APIVersion, ownerKind))},
		},
	}
	template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "device", Exactly: &request}}
	return template
}

// wantedTemplates has one for any of config's devices, and one for each device that has brokers.
func wantedTemplates(config *api.Configuration, devices []*api.Instance, brokerSlots int64) map[string]*resourcev1.ResourceClaimTemplate {
	if config == nil {
		return nil
	}
	wanted := map[string]*resourcev1.ResourceClaimTemplate{
		config.Name: newTemplate(config, api.KindConfiguration, config, resourcev1.ExactDeviceRequest{Count: 1}),
	}
	for _, device := range devices {
		if brokerSlots > 0 && device.DeletionTimestamp == nil {
			request := resourcev1.ExactDeviceRequest{Count: brokerSlots, Selectors: selectorsFor(hasAttribute(pool.InstanceAttribute, device.Name))}
			wanted[device.Name] = newTemplate(config, api.KindInstance, device, request)
		}
	}
	return wanted
}

// keepTemplates replaces one that differs, since its spec cannot be edited.
func (p *Publisher) keepTemplates(ctx context.Context, config *api.Configuration, devices []*api.Instance, brokerSlots int64) {
	templates, missing := templateAPI(p.Client), wantedTemplates(config, devices, brokerSlots)
	for _, found := range p.Cache.templates.Group(p.Key) {
		wanted := missing[found.Name]
		delete(missing, found.Name)
		if wanted != nil && reflect.DeepEqual(wanted.OwnerReferences, found.OwnerReferences) && reflect.DeepEqual(wanted.Spec.Spec, found.Spec.Spec) {
			continue
		}
		p.write(pass.DeleteTemplate.On(found.Name), func() error {
			return templates.Delete(ctx, view.KeyOf(found), metav1.Preconditions{UID: &found.UID})
		})
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		p.write(pass.CreateTemplate.On(name), func() error {
			_, err := templates.Create(ctx, missing[name])
			return err
		})
	}
}
