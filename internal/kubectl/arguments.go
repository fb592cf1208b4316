package kubectl

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	kindPod           = "pod"
	kindConfiguration = "configuration"
	kindDeployment    = "deployment"
	kindStatefulSet   = "statefulset"
	kindDaemonSet     = "daemonset"
	kindJob           = "job"
	kindNode          = "node"
)

// subject is an object that the arguments name.
type subject struct{ kind, name string }

// kindOf knows kubectl's names for each kind, and gives "" for any other.
func kindOf(word string) string {
	word, _, _ = strings.Cut(strings.ToLower(word), ".")
	switch word {
	case "pod", "pods", "po":
		return kindPod
	case "configuration", "configurations", "akric":
		return kindConfiguration
	case "deployment", "deployments", "deploy":
		return kindDeployment
	case "statefulset", "statefulsets", "sts":
		return kindStatefulSet
	case "daemonset", "daemonsets", "ds":
		return kindDaemonSet
	case "job", "jobs":
		return kindJob
	case "node", "nodes", "no":
		return kindNode
	}
	return ""
}

// parseSubject takes KIND/NAME, KIND NAME, or a NAME of the first of kinds.
func parseSubject(args []string, kinds ...string) (subject, error) {
	usage := kinds[0] + "/NAME"
	if len(kinds) > 1 {
		usage = "KIND/NAME, where KIND is one of " + strings.Join(kinds, ", ")
	}
	if len(args) == 0 || len(args) > 2 {
		return subject{}, fmt.Errorf("name one object, as %s", usage)
	}
	whole := strings.Join(args, "/")
	named := subject{kinds[0], whole}
	if kind, name, hasKind := strings.Cut(whole, "/"); hasKind {
		named = subject{kindOf(kind), name}
	}
	if !slices.Contains(kinds, named.kind) || len(validation.IsDNS1123Subdomain(named.name)) > 0 {
		return subject{}, fmt.Errorf("%q is not %s; for a namespace, use -n", strings.Join(args, " "), usage)
	}
	return named, nil
}
