package broker

import (
	"cmp"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery/onvif"
)

// A container that refers to these gets its camera's login. They are no properties, since everyone may read those.
const (
	usernameVariable = "ONVIF_DEVICE_USERNAME"
	passwordVariable = "ONVIF_DEVICE_PASSWORD"
)

func (b *blueprint) isLogin(name string) bool {
	_, own := b.config.Spec.BrokerProperties[name]
	return !own && b.config.Spec.DiscoveryHandler.Name == onvif.Name && (name == usernameVariable || name == passwordVariable)
}

// login repeats the reference from which the handler takes this camera's login. The kubelet reads the Secret.
func (b *blueprint) login(name string, device *api.Instance) (*corev1.EnvVar, error) {
	uuid := device.Spec.BrokerProperties[onvif.UUIDProperty]
	source, err := b.logins.Of(uuid)
	var variable *corev1.EnvVar
	if err == nil {
		variable, err = b.referTo(name, source)
	}
	if err != nil {
		return nil, fmt.Errorf("the broker of %s needs the login of camera %s: %w", device.Name, text.Printable(uuid), err)
	}
	return variable, nil
}

func (b *blueprint) referTo(name string, source onvif.LoginSource) (*corev1.EnvVar, error) {
	property := source.Username
	if name == passwordVariable {
		property = source.Password
	}
	if property.ValueFrom == nil {
		if name == passwordVariable && len(property.Bytes()) > 0 {
			return nil, errors.New(property.Name + " is written in place, and a pod's spec would show it; use valueFrom.secretKeyRef")
		}
		return literal(name, string(property.Bytes())), nil
	}
	ref := cmp.Or(property.ValueFrom.SecretKeyRef, property.ValueFrom.ConfigMapKeyRef)
	if ref.Namespace != "" && ref.Namespace != b.config.Namespace {
		return nil, fmt.Errorf("%s is in the namespace %s, and a pod can refer only to its own", property.Name, ref.Namespace)
	}
	// It is never optional: the broker would try the text $(NAME) as a login, and might lock the account.
	object, from := corev1.LocalObjectReference{Name: ref.Name}, &corev1.EnvVarSource{}
	if property.ValueFrom.SecretKeyRef != nil {
		from.SecretKeyRef = &corev1.SecretKeySelector{LocalObjectReference: object, Key: ref.Key}
	} else {
		from.ConfigMapKeyRef = &corev1.ConfigMapKeySelector{LocalObjectReference: object, Key: ref.Key}
	}
	return &corev1.EnvVar{Name: name, ValueFrom: from}, nil
}
