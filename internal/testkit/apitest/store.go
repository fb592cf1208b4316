package apitest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/petiole/petiole/pkg/api"
)

// object is never changed once it is stored.
type object = unstructured.Unstructured

type address struct {
	resource string
	api.Key
}

func addressOf(resource string, o *object) address {
	return address{resource, api.Key{Namespace: o.GetNamespace(), Name: o.GetName()}}
}

func (a address) groupResource() schema.GroupResource {
	return schema.GroupResource{Resource: a.resource}
}

// change lacks before for a creation, and after for a deletion.
type change struct {
	address
	version       int
	before, after *object
}

// store is the server's etcd.
type store struct {
	objects            map[address]*object
	history            []change
	version, compacted int
	// changed is closed and replaced at each change.
	changed chan struct{}
}

func newStore() store {
	return store{objects: map[address]*object{}, version: 1, changed: make(chan struct{})}
}

func hasStatusSubresource(resource string) bool {
	return slices.Contains([]string{Configurations, Nodes, Pods, ResourceClaims, "services", "jobs"}, resource)
}

func (s *store) get(at address) (*object, error) {
	if found := s.objects[at]; found != nil {
		return found, nil
	}
	return nil, apierrors.NewNotFound(at.groupResource(), at.Name)
}

// list returns a resource's objects by namespace and name.
func list(objects map[address]*object, resource string) []*object {
	var found []*object
	for at, o := range objects {
		if at.resource == resource {
			found = append(found, o)
		}
	}
	slices.SortFunc(found, func(a, b *object) int {
		return cmp.Or(strings.Compare(a.GetNamespace(), b.GetNamespace()), strings.Compare(a.GetName(), b.GetName()))
	})
	return found
}

// at returns the objects as they were at a version that is not compacted.
func (s *store) at(version int) map[address]*object {
	objects := maps.Clone(s.objects)
	for _, c := range slices.Backward(s.since(version)) {
		objects[c.address] = c.before
		if c.before == nil {
			delete(objects, c.address)
		}
	}
	return objects
}

func (s *store) since(version int) []change {
	first, _ := slices.BinarySearchFunc(s.history, version+1, func(c change, v int) int { return c.version - v })
	return s.history[first:]
}

// put stores an object without any check, and fills in what the server owns.
func (s *store) put(resource string, o *object) *object {
	at := addressOf(resource, o)
	before := s.objects[at]
	if before == nil {
		o.SetUID(cmp.Or(o.GetUID(), types.UID(strings.ToLower(rand.Text()))))
		if created := o.GetCreationTimestamp(); created.IsZero() {
			o.SetCreationTimestamp(metav1.Now())
		}
		o.SetGeneration(1)
	} else {
		o.SetUID(before.GetUID())
		o.SetCreationTimestamp(before.GetCreationTimestamp())
		o.SetResourceVersion(before.GetResourceVersion())
		o.SetGeneration(before.GetGeneration())
		if o.GetManagedFields() == nil {
			o.SetManagedFields(before.GetManagedFields())
		}
		if reflect.DeepEqual(o.Object, before.Object) {
			return before
		}
		if !reflect.DeepEqual(wishes(resource, o), wishes(resource, before)) {
			o.SetGeneration(before.GetGeneration() + 1)
		}
	}
	o.SetResourceVersion(strconv.Itoa(s.version + 1))
	s.objects[at] = o
	s.record(at, before, o)
	return o
}

// wishes is the part of an object that its generation counts changes of.
func wishes(resource string, o *object) map[string]any {
	part := maps.Clone(o.Object)
	delete(part, "metadata")
	if hasStatusSubresource(resource) {
		delete(part, "status")
	}
	return part
}

func (s *store) remove(at address) {
	if before := s.objects[at]; before != nil {
		delete(s.objects, at)
		s.record(at, before, nil)
	}
}

func (s *store) record(at address, before, after *object) {
	s.version++
	s.history = append(s.history, change{address: at, version: s.version, before: before, after: after})
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *store) create(resource string, o *object) (*object, error) {
	if o.GetName() == "" && o.GetGenerateName() != "" {
		o.SetName(o.GetGenerateName() + strings.ToLower(rand.Text()[:5]))
	}
	at := addressOf(resource, o)
	if err := validate(o); err != nil {
		return nil, err
	}
	if o.GetResourceVersion() != "" {
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	if s.objects[at] != nil {
		return nil, apierrors.NewAlreadyExists(at.groupResource(), at.Name)
	}
	o.SetUID("")
	o.SetCreationTimestamp(metav1.Time{})
	if hasStatusSubresource(resource) && resource != Nodes {
		delete(o.Object, "status")
	}
	return s.put(resource, o), nil
}

func (s *store) update(at address, subresource string, o *object) (*object, error) {
	before, err := s.get(at)
	if err != nil {
		return nil, err
	}
	if addressOf(at.resource, o) != at {
		return nil, apierrors.NewBadRequest("the name of the object does not match the name on the URL")
	}
	if err := check(at, before, o.GetUID(), o.GetResourceVersion()); err != nil {
		return nil, err
	}
	if err := validate(o); err != nil {
		return nil, err
	}
	status := before
	if subresource == "status" {
		o, status = before.DeepCopy(), o
	}
	if hasStatusSubresource(at.resource) {
		o.Object["status"] = status.Object["status"]
		if o.Object["status"] == nil {
			delete(o.Object, "status")
		}
	}
	return s.put(at.resource, o), nil
}

// check applies the preconditions that are not empty.
func check(at address, stored *object, uid types.UID, version string) error {
	if (uid != "" && uid != stored.GetUID()) || (version != "" && version != stored.GetResourceVersion()) {
		return apierrors.NewConflict(at.groupResource(), at.Name, errors.New("the object has been modified"))
	}
	return nil
}

func validate(o *object) error {
	faults := validation.ValidateObjectMetaAccessor(o, o.GetNamespace() != "", validation.NameIsDNSSubdomain, field.NewPath("metadata"))
	if len(faults) > 0 {
		return apierrors.NewInvalid(o.GroupVersionKind().GroupKind(), o.GetName(), faults)
	}
	return nil
}

// merge applies a JSON merge patch (RFC 7386) to target, in place.
func merge(target, patch map[string]any) map[string]any {
	if target == nil {
		target = map[string]any{}
	}
	for name, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(target, name)
		case map[string]any:
			inner, _ := target[name].(map[string]any)
			target[name] = merge(inner, value)
		default:
			target[name] = value
		}
	}
	return target
}
