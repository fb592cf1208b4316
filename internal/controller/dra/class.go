package dra

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// hasAttribute is a CEL condition. Names and label values need no escapes beyond Go's.
func hasAttribute(name, value string) string {
	return fmt.Sprintf("device.attributes[%q].%s == %q", api.Driver, name, value)
}

func selectorsFor(expression string) []resourcev1.DeviceSelector {
	return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
}

func classSpec(config *api.Configuration) resourcev1.DeviceClassSpec {
	spec := resourcev1.DeviceClassSpec{Selectors: selectorsFor(fmt.Sprintf("device.driver == %q && %s && %s", api.Driver,
		hasAttribute(pool.NamespaceAttribute, config.Namespace), hasAttribute(pool.ConfigurationAttribute, api.ShortName(config.Name))))}
	if name := config.Status.ResourceName; name != "" {
		spec.ExtendedResourceName = &name
	}
	return spec
}

// keepClass returns config's DeviceClass if the view has it.
func (p *Publisher) keepClass(ctx context.Context, config *api.Configuration) (class *resourcev1.DeviceClass) {
	classes := classAPI(p.Client)
	for _, found := range p.Cache.classes.Group(p.Key) {
		if config != nil && found.Name == api.DeviceClassName(config.Key()) {
			class = found
			continue
		}
		// It goes last, since a new leader learns from it that something is left.
		if config == nil && len(p.Cache.templates.Group(p.Key)) > 0 {
			continue
		}
		p.write(pass.DeleteClass.On(found.Name), func() error {
			return classes.Delete(ctx, api.Key{Name: found.Name}, metav1.Preconditions{UID: &found.UID})
		})
	}
	if config == nil {
		return nil
	}
	next := &resourcev1.DeviceClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: pool.API.String(), Kind: "DeviceClass"},
		ObjectMeta: metav1.ObjectMeta{Name: api.DeviceClassName(config.Key()), Labels: labelsOf(config)},
		Spec:       classSpec(config),
	}
	store := classes.Create
	if class != nil {
		sameName := p.dropsExtendedName || ptr.Equal(class.Spec.ExtendedResourceName, next.Spec.ExtendedResourceName)
		if sameName && reflect.DeepEqual(class.Spec.Selectors, next.Spec.Selectors) {
			return class
		}
		next.ObjectMeta, store = class.ObjectMeta, classes.Update
	}
	action := pass.Action{Operation: pass.WriteClass, Object: next.Name}
	if name := next.Spec.ExtendedResourceName; name != nil {
		action.Detail = "for " + *name
	}
	p.write(action, func() error {
		stored, err := store(ctx, next)
		if err == nil && next.Spec.ExtendedResourceName != nil {
			p.dropsExtendedName = stored.Spec.ExtendedResourceName == nil
		}
		return err
	})
	return class
}

// Withdraw deletes every DeviceClass of ours, and so the shared devices' slices, which they own. It is for an uninstall.
func Withdraw(ctx context.Context, client *kube.Client) error {
	classes, err := classAPI(client).List(ctx, ours)
	if apierrors.IsNotFound(err) {
		return nil
	}
	for _, class := range classes {
		if failure := classAPI(client).Delete(ctx, api.Key{Name: class.Name}, metav1.Preconditions{}); !apierrors.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, unlabelAll(ctx, client))
}
