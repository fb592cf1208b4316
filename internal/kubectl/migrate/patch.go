package migrate

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// mergePatch is a JSON merge patch. A field holds a further mergePatch, a leaf, or nil to remove it.
type mergePatch map[string]json.Marshaler

func (p mergePatch) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]json.Marshaler(p))
}

// settable is all that a migration writes.
type settable interface {
	~string | []string | []api.Holder | []metav1.ManagedFieldsEntry | *corev1.NodeSelector
}

type leaf[T settable] struct{ value T }

func (l leaf[T]) MarshalJSON() ([]byte, error) { return json.Marshal(l.value) }

func set[T settable](p mergePatch, value T, path ...string) { p.put(leaf[T]{value}, path) }

func (p mergePatch) remove(path ...string) { p.put(nil, path) }

func (p mergePatch) put(value json.Marshaler, path []string) {
	for _, name := range path[:len(path)-1] {
		if p[name] == nil {
			p[name] = mergePatch{}
		}
		p = p[name].(mergePatch)
	}
	p[path[len(path)-1]] = value
}
