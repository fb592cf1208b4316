package broker

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
)

// expand does what the kubelet does with a value of env, a command or an argument.
func expand(text string, variables map[string]string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		name, rest, closed := strings.Cut(strings.TrimPrefix(after, "("), ")")
		if !strings.HasPrefix(after, "(") || !closed {
			out.WriteString("$")
			text = strings.TrimPrefix(after, "$")
			continue
		}
		value, defined := variables[name]
		if !defined {
			value = "$(" + name + ")"
		}
		out.WriteString(value)
		text = rest
	}
}

// The text must come out as if the kubelet had all of the device's properties, and had expanded none of them.
func FuzzPropertiesExpandOnce(f *testing.F) {
	f.Add("$(A)$$(B) $(C) $() $$$(B) $(A", "$(B)", "$$(A)$")
	f.Add("$($(A)) $(\n$(B)", "", "$(TOKEN)")
	f.Fuzz(func(t *testing.T, text, a, b string) {
		properties := map[string]string{"A": a, "B": b}
		spec := &corev1.PodSpec{Containers: []corev1.Container{
			{Env: []corev1.EnvVar{{Name: "TOKEN", Value: "secret"}, {Name: "TEXT", Value: text}}},
			{Env: []corev1.EnvVar{{Name: "TOKEN", Value: "secret"}}, Args: []string{text}},
		}}
		device := &api.Instance{Spec: api.InstanceSpec{BrokerProperties: properties}}
		if err := (&blueprint{config: &api.Configuration{}}).defineVariables(spec, device); err != nil {
			t.Fatal(err)
		}
		want := expand(text, map[string]string{"A": a, "B": b, "TOKEN": "secret"})
		for _, container := range spec.Containers {
			variables := map[string]string{}
			for _, variable := range container.Env {
				variables[variable.Name] = expand(variable.Value, variables)
			}
			got := variables["TEXT"]
			if len(container.Args) > 0 {
				got = expand(container.Args[0], variables)
			}
			if got != want {
				t.Errorf("%+v gives %q, want %q", container.Env, got, want)
			}
		}
	})
}
