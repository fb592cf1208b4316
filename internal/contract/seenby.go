package contract

import (
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// SeenBy reports whether an Instance has the label that Petiole's agent on the node puts there. A node that
// is in the Instance's spec without that label runs Akri's agent.
func SeenBy(labels map[string]string, node string) bool { return labels[api.SeenByLabel(node)] != "" }

// SeenByAnyone reports whether some agent watches the Instance.
func SeenByAnyone(labels map[string]string) bool {
	prefix := api.SeenByLabel("")
	for label := range labels {
		if strings.HasPrefix(label, prefix) {
			return true
		}
	}
	return false
}
