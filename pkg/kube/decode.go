package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/petiole/petiole/internal/base/async"
)

// maxObjectBytes is well above the 3 MiB that an API server accepts.
const maxObjectBytes = 16 << 20

var (
	errTooLarge = fmt.Errorf("an object is larger than %d MiB", maxObjectBytes>>20)
	errNameless = errors.New("the API server sent an object without a name")
)

// Item is one object. If it cannot be decoded, Object is nil and Err says why; Meta is still set.
// Meta shares its maps and slices with Object.
type Item[T any] struct {
	Meta   metav1.ObjectMeta
	Object *T
	Err    error
}

func decodeItem[T any](raw []byte) Item[T] {
	object := new(T)
	// T may bring decoding methods of its own.
	if err := async.Guard(func() error { return kubejson.Unmarshal(raw, object) }); err != nil {
		meta := decodeMeta(raw)
		return Item[T]{Meta: meta, Err: fmt.Errorf("cannot decode %s: %w", path.Join(meta.Namespace, meta.Name), err)}
	}
	if accessor, ok := any(object).(metav1.Object); ok {
		accessor.SetManagedFields(nil)
	}
	meta := metaOf(object, raw)
	if meta.Name == "" {
		return Item[T]{Meta: meta, Err: errNameless}
	}
	return Item[T]{Meta: meta, Object: object}
}

// metaOf turns to the object's JSON form only if T does not embed ObjectMeta.
func metaOf[T any](object *T, raw []byte) metav1.ObjectMeta {
	if accessor, ok := any(object).(metav1.ObjectMetaAccessor); ok {
		if meta, ok := accessor.GetObjectMeta().(*metav1.ObjectMeta); ok && meta != nil {
			return *meta
		}
	}
	return decodeMeta(raw)
}

// decodeMeta returns as much of the metadata as makes sense.
func decodeMeta(raw []byte) metav1.ObjectMeta {
	var object struct {
		Metadata struct {
			metav1.ObjectMeta
			ManagedFields json.RawMessage `json:"managedFields"`
			// A bad time would end the decoding. Any other bad field is just skipped.
			Created json.RawMessage `json:"creationTimestamp"`
			Deleted json.RawMessage `json:"deletionTimestamp"`
		} `json:"metadata"`
	}
	_ = kubejson.Unmarshal(raw, &object)
	meta := object.Metadata.ObjectMeta
	_ = json.Unmarshal(object.Metadata.Created, &meta.CreationTimestamp)
	_ = json.Unmarshal(object.Metadata.Deleted, &meta.DeletionTimestamp)
	return meta
}

// decoder reads a stream of JSON, holding one value of bounded size at a time.
type decoder struct {
	*json.Decoder
	budget *io.LimitedReader
}

func newDecoder(stream io.Reader) decoder {
	budget := &io.LimitedReader{R: stream, N: maxObjectBytes}
	return decoder{Decoder: json.NewDecoder(budget), budget: budget}
}

func (d decoder) decode(into any) error {
	err := d.Decode(into)
	if err != nil && d.budget.N <= 0 {
		return errTooLarge
	}
	d.budget.N = maxObjectBytes
	return err
}

func (d decoder) expect(want json.Delim) error {
	token, err := d.Token()
	if err == nil && token != want {
		return fmt.Errorf("expected %q", want)
	}
	return err
}
