package broker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery/onvif"
)

// The controller never edits the user's text. It defines each variable that the text refers to, and the kubelet
// expands those in one pass. So whatever a device calls itself stays a value.

// reference is the kubelet's syntax, in which $$ is a plain $.
var reference = regexp.MustCompile(`\$\$|\$\(([^)]*)\)`)

// undefinedIn returns the names that a container refers to before its env defines them.
func (b *blueprint) undefinedIn(container *corev1.Container) []string {
	var defined, undefined set.Of[string]
	read := func(text string, skip func(name string) bool) {
		for _, match := range reference.FindAllStringSubmatch(text, -1) {
			if name := match[1]; name != "" && !defined.Has(name) && !skip(name) {
				undefined.Add(name)
			}
		}
	}
	for _, variable := range container.Env {
		read(variable.Value, func(string) bool { return false })
		defined.Add(variable.Name)
	}
	// In command and args, the kubelet itself expands what a device plugin has given the container.
	kubeletHasProperties := !b.config.Spec.UsesDRA() && placeholderAmount(&container.Resources) > 0
	for _, word := range slices.Concat(container.Command, container.Args) {
		read(word, func(name string) bool { return kubeletHasProperties && !b.isLogin(name) })
	}
	return slices.Sorted(maps.Keys(undefined))
}

func containersOf(spec *corev1.PodSpec) (all []*corev1.Container) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			all = append(all, &containers[i])
		}
	}
	return all
}

// variable returns nil for a name that is none of the device's.
func (b *blueprint) variable(name string, device *api.Instance) (*corev1.EnvVar, error) {
	if b.isLogin(name) {
		return b.login(name, device)
	}
	value, found := b.property(name, device)
	if !found {
		return nil, nil
	}
	return literal(name, value), nil
}

// property returns the value that the agent gives a container.
func (b *blueprint) property(name string, device *api.Instance) (value string, found bool) {
	value, found = device.Spec.BrokerProperties[name]
	if _, overridden := b.config.Spec.BrokerProperties[name]; !overridden && value != "" && value == device.Status.RenamedFile {
		value = cmp.Or(b.config.Spec.ContainerPath, value)
	}
	return value, found
}

func literal(name, value string) *corev1.EnvVar {
	return &corev1.EnvVar{Name: name, Value: strings.ReplaceAll(value, "$", "$$")}
}

// defineVariables puts them first, since a value can refer only to earlier ones.
func (b *blueprint) defineVariables(spec *corev1.PodSpec, device *api.Instance) error {
	for _, container := range containersOf(spec) {
		var added []corev1.EnvVar
		for _, name := range b.undefinedIn(container) {
			variable, err := b.variable(name, device)
			if err != nil {
				variable, err = loginFromEnvFrom(name, container, err)
			}
			if err != nil {
				return err
			}
			if variable != nil {
				added = append(added, *variable)
			}
		}
		container.Env = append(added, container.Env...)
	}
	return nil
}

// deviceInputs returns what a broker is replaced for when it changes.
func (b *blueprint) deviceInputs(device *api.Instance) map[string]string {
	inputs := maps.Clone(device.Spec.BrokerProperties)
	// A camera's new name must not interrupt a recording that does not use it.
	for _, name := range []string{onvif.NameProperty, onvif.LocationProperty, onvif.HardwareProperty} {
		if _, own := b.config.Spec.BrokerProperties[name]; !own && !bytes.Contains(b.raw(), []byte(name)) {
			delete(inputs, name)
		}
	}
	for _, name := range b.referred {
		if b.isLogin(name) {
			source, _ := b.login(name, device) // Creating the broker reports a fault.
			if source != nil {
				inputs = union(inputs, map[string]string{name: sourceText(source)})
			}
		} else if value, found := b.property(name, device); found {
			inputs[name] = value
		}
	}
	return inputs
}

func sourceText(variable *corev1.EnvVar) string {
	text, _ := json.Marshal(variable) // It always encodes.
	return string(text)
}
