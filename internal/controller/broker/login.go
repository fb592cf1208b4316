package broker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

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
	return keyOf(name, ref.Name, ref.Key, property.ValueFrom.SecretKeyRef != nil), nil
}

// loginFromEnvFrom is for a login that cannot be given, and that the container's envFrom may define instead. The controller
// reads no Secret, so it names that key, and the kubelet starts no container without it.
func loginFromEnvFrom(name string, container *corev1.Container, cause error) (*corev1.EnvVar, error) {
	var candidates []*corev1.EnvVar
	for _, source := range container.EnvFrom {
		switch key, fits := strings.CutPrefix(name, source.Prefix); {
		case !fits || key == "":
		case source.SecretRef != nil:
			candidates = append(candidates, keyOf(name, source.SecretRef.Name, key, true))
		case source.ConfigMapRef != nil:
			candidates = append(candidates, keyOf(name, source.ConfigMapRef.Name, key, false))
		}
	}
	switch len(candidates) {
	case 0:
		return nil, cause
	case 1:
		return candidates[0], nil
	}
	return nil, fmt.Errorf("%w; if one of the sources in envFrom has %s, define it in env instead", cause, name)
}

// keyOf is never optional: the broker would try the text $(NAME) as a login, and might lock the account.
func keyOf(name, objectName, key string, inSecret bool) *corev1.EnvVar {
	object, from := corev1.LocalObjectReference{Name: objectName}, &corev1.EnvVarSource{}
	if inSecret {
		from.SecretKeyRef = &corev1.SecretKeySelector{LocalObjectReference: object, Key: key}
	} else {
		from.ConfigMapKeyRef = &corev1.ConfigMapKeySelector{LocalObjectReference: object, Key: key}
	}
	return &corev1.EnvVar{Name: name, ValueFrom: from}
}
