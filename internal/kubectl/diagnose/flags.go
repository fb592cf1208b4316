package diagnose

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
)

// Flag returns the last value that a pod's containers are given for one of Petiole's flags.
// A flag without a value gives "true".
func Flag(spec *corev1.PodSpec, name string) (value string, set bool) {
	for _, container := range spec.Containers {
		args := slices.Concat(container.Command, container.Args)
		for i, arg := range args {
			flag, inline, joined := strings.Cut(arg, "=")
			switch {
			case flag != "-"+name && flag != "--"+name:
			case joined:
				value, set = inline, true
			case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
				value, set = args[i+1], true
			default:
				value, set = "true", true
			}
		}
	}
	return value, set
}

// Namespaces returns those to which an agent or a controller is limited, or nil if it is not known to be.
func Namespaces(spec *corev1.PodSpec) []string {
	list, _ := Flag(spec, "namespaces")
	if names := text.Split(list); len(names) > 0 && !strings.Contains(list, "$(") {
		return names
	}
	return nil
}

// allIgnore reports whether there are pods, and each leaves a namespace out. One that is being replaced
// decides nothing, since its successor may have other flags.
func allIgnore(pods []*corev1.Pod, namespace string) bool {
	return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || contract.ServesNamespace(Namespaces(&pod.Spec), namespace)
	})
}
