package contract

import (
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// SeenBy reports whether Petiole's agent on the node has entered itself. A node that is in the Instance's
// spec without that is Akri's.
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
