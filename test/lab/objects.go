//go:build e2e

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/petiole/petiole/pkg/api"
)

// Objects is a typed client for one of Petiole's kinds.
type Objects[T any] struct {
	s      *Scenario
	kind   string
	client dynamic.ResourceInterface
}

// Resource names one of Petiole's resources, such as instances, for a dynamic client.
func Resource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: api.Group, Version: api.Version, Resource: plural}
}

// Configurations are those of the scenario's namespace.
func (s *Scenario) Configurations() Objects[api.Configuration] {
	return Objects[api.Configuration]{s, api.KindConfiguration, s.Dynamic.Resource(Resource("configurations")).Namespace(s.Namespace)}
}

// Instances are those of the scenario's namespace.
func (s *Scenario) Instances() Objects[api.Instance] {
	return Objects[api.Instance]{s, api.KindInstance, s.Dynamic.Resource(Resource("instances")).Namespace(s.Namespace)}
}

// AgentStatuses are the cluster's.
func (s *Scenario) AgentStatuses() Objects[api.AgentStatus] {
	return Objects[api.AgentStatus]{s, api.KindAgentStatus, s.Dynamic.Resource(Resource("agentstatuses"))}
}

// Unstructured converts an object for a dynamic client.
func (o Objects[T]) Unstructured(object *T) *unstructured.Unstructured {
	o.s.t.Helper()
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	o.s.Must(err)
	converted := &unstructured.Unstructured{Object: fields}
	converted.SetAPIVersion(api.APIVersion)
	converted.SetKind(o.kind)
	return converted
}

func (o Objects[T]) typed(object *unstructured.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	converted := new(T)
	return converted, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, converted)
}

// Create returns the object as it was stored.
func (o Objects[T]) Create(object *T) *T {
	o.s.t.Helper()
	created, err := o.typed(o.client.Create(o.s.Context(), o.Unstructured(object), metav1.CreateOptions{}))
	o.s.Must(err)
	return created
}

// Get leaves its error to the caller, who may be waiting for the object to come or go.
func (o Objects[T]) Get(name string) (*T, error) {
	return o.typed(o.client.Get(o.s.Context(), name, metav1.GetOptions{}))
}

// Wait returns the object once it exists and check accepts it.
func (o Objects[T]) Wait(name, what string, check func(*T) bool) (object *T) {
	o.s.t.Helper()
	o.s.Eventually(fmt.Sprintf("%s %s %s", o.kind, name, what), func() (err error) {
		object, err = o.Get(name)
		if err != nil || check(object) {
			return err
		}
		text, err := json.Marshal(object)
		return errors.Join(fmt.Errorf("it is %s", text), err)
	})
	return object
}

// List returns the objects by name, and leaves its error to the caller.
func (o Objects[T]) List() (objects []*T, err error) {
	list, err := o.client.List(o.s.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		object, err := o.typed(&list.Items[i], nil)
		if err != nil {
			return nil, Final(err)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// WaitCount returns the objects, by name, once there are that many.
func (o Objects[T]) WaitCount(count int) (objects []*T) {
	o.s.t.Helper()
	o.s.Eventually(fmt.Sprintf("%d of kind %s", count, o.kind), func() (err error) {
		objects, err = o.List()
		if err == nil && len(objects) != count {
			return fmt.Errorf("there are %d", len(objects))
		}
		return err
	})
	return objects
}

// Patch applies a JSON merge patch.
func (o Objects[T]) Patch(name, patch string) {
	o.s.t.Helper()
	_, err := o.client.Patch(o.s.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	o.s.Must(err)
}

// Delete does not wait for dependents.
func (o Objects[T]) Delete(name string) {
	o.s.t.Helper()
	o.s.Must(o.client.Delete(o.s.Context(), name, metav1.DeleteOptions{}))
}

// Configure creates a Configuration for the scenario's node alone.
func (s *Scenario) Configure(name string, capacity int, handler api.DiscoveryHandler, changes ...func(*api.ConfigurationSpec)) *api.Configuration {
	s.t.Helper()
	configuration := &api.Configuration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       api.ConfigurationSpec{DiscoveryHandler: handler, Capacity: &capacity, NodeSelector: map[string]string{corev1.LabelHostname: s.Node}},
	}
	for _, change := range changes {
		change(&configuration.Spec)
	}
	return s.Configurations().Create(configuration)
}

// Echo finds one made-up device for each description.
func Echo(descriptions ...string) api.DiscoveryHandler {
	return api.DiscoveryHandler{Name: "debugEcho", DiscoveryDetails: details("descriptions", descriptions)}
}

// Udev finds the devices that match any of the rules.
func Udev(rules ...string) api.DiscoveryHandler {
	return api.DiscoveryHandler{Name: "udev", DiscoveryDetails: details("udevRules", rules)}
}

func details(key string, values []string) string {
	list, _ := json.Marshal(values) // Strings always encode.
	return key + ": " + string(list)
}

// WaitAllocatable waits until the Node shows that many healthy IDs of a resource, held ones included.
func (s *Scenario) WaitAllocatable(resource string, count int64) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%d of %s on %s", count, resource, s.Node), func() error {
		node, err := s.Kube.CoreV1().Nodes().Get(s.Context(), s.Node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if got := node.Status.Allocatable[corev1.ResourceName(resource)]; got.Value() != count {
			return fmt.Errorf("it has %d", got.Value())
		}
		return nil
	})
}

// WaitEvent waits for an Event of a type about a named object, whose message has all of the words.
// An empty type accepts any.
func (s *Scenario) WaitEvent(eventType, object string, words ...string) (found corev1.Event) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("a %s Event about %s that says %q", eventType, object, words), func() error {
		events, err := s.Kube.CoreV1().Events(s.Namespace).List(s.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + object})
		if err != nil {
			return err
		}
		var seen []string
		for _, found = range events.Items {
			if (eventType == "" || found.Type == eventType) && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(found.Message, word) }) {
				return nil
			}
			seen = append(seen, found.Type+": "+found.Message)
		}
		return fmt.Errorf("there are %q", seen)
	})
	return found
}
