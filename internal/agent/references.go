package agent

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

// defaultReferenceRefresh gets a changed Secret to its handler within a minute. A watch would need
// the right to list Secrets.
const defaultReferenceRefresh = 45 * time.Second

// resolution is the outcome of reading a Configuration's discoveryProperties. It is never saved.
type resolution struct {
	of     []api.DiscoveryProperty
	values map[string][]byte
	err    error
}

func hasReferences(settings *api.DiscoveryHandler) bool {
	return slices.ContainsFunc(settings.DiscoveryProperties, func(p api.DiscoveryProperty) bool { return p.ValueFrom != nil })
}

// requestFor runs in the main loop. It returns false while discovery has to wait for a value.
func (a *Agent) requestFor(key api.Key, settings *api.DiscoveryHandler) (discovery.Request, bool) {
	request := discovery.NewRequest(settings)
	if !hasReferences(settings) {
		delete(a.resolved, key)
		return request, true
	}
	// The API server is never between a local device and its pod, and links must stay true.
	local := slices.Contains(a.options.LocalHandlers, settings.Name)
	if known, found := a.resolved[key]; found && reflect.DeepEqual(known.of, settings.DiscoveryProperties) {
		if known.err == nil {
			request.Properties = known.values
		}
		return request, known.err == nil || local
	}
	if a.cluster != nil {
		a.cluster.references.Add(key)
	}
	return request, local
}

func (c *cluster) resolveReferences(ctx context.Context, key api.Key) (wrote bool, err error) {
	a := c.agent
	settings, err := ask(ctx, a, func() *api.DiscoveryHandler { return a.inventory.Discovery(key) })
	if settings == nil || !hasReferences(settings) {
		return false, err
	}
	outcome := resolution{of: settings.DiscoveryProperties}
	outcome.values, outcome.err = c.readProperties(ctx, key.Namespace, settings.DiscoveryProperties)
	if work.IsOutage(outcome.err) || apierrors.IsInternalError(outcome.err) {
		return false, outcome.err // The last values stay in use.
	}
	a.tell(ctx, func() {
		if now := a.inventory.Discovery(key); now == nil || !reflect.DeepEqual(now.DiscoveryProperties, outcome.of) {
			return
		}
		a.resolved[key] = outcome
		a.steerDiscovery(context.WithoutCancel(ctx), key)
		a.inventory.SetPropertyFault(key, outcome.err)
	})
	next := cmp.Or(a.options.ReferenceRefresh, defaultReferenceRefresh)
	if outcome.err != nil {
		next = min(next, work.LastRetry)
	}
	c.references.AddAfter(key, next)
	return false, nil
}

// readProperties reads each object once. Of two properties with one name, the later wins.
func (c *cluster) readProperties(ctx context.Context, home string, properties []api.DiscoveryProperty) (map[string][]byte, error) {
	values := map[string][]byte{}
	objects := map[source]map[string][]byte{}
	for _, property := range properties {
		if property.ValueFrom == nil {
			values[property.Name] = property.Bytes()
			continue
		}
		ref, from := property.ValueFrom.SecretKeyRef, source{kind: "Secret"}
		if ref == nil {
			ref, from.kind = property.ValueFrom.ConfigMapKeyRef, "ConfigMap"
		}
		from.Key = api.Key{Namespace: cmp.Or(ref.Namespace, home), Name: ref.Name}
		data, err := c.read(ctx, home, from, objects)
		value, found := data[ref.Key]
		switch {
		case found:
			values[property.Name] = value
		case ref.Optional && (err == nil || apierrors.IsNotFound(err)):
		case err != nil:
			return nil, fmt.Errorf("discovery property %s: %w", property.Name, explain(from, err))
		default:
			return nil, fmt.Errorf("discovery property %s: %s has no key %q", property.Name, from, ref.Key)
		}
	}
	return values, nil
}

type source struct {
	kind string
	api.Key
}

func (s source) String() string { return s.kind + " " + s.Key.String() }

func (c *cluster) read(ctx context.Context, home string, from source, objects map[source]map[string][]byte) (map[string][]byte, error) {
	if data, done := objects[from]; done {
		return data, nil
	}
	if from.Namespace != home && !slices.Contains(c.agent.options.ReferenceNamespaces, from.Namespace) {
		return nil, fmt.Errorf("it is outside the Configuration's namespace; move it, or add %s to the agent's --reference-namespaces", from.Namespace)
	}
	data := map[string][]byte{}
	if from.kind == "Secret" {
		type secret struct {
			Data map[string][]byte `json:"data"`
		}
		object, err := kube.NewResource[secret](c.client, schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Get(ctx, from.Key)
		if err != nil {
			return nil, err
		}
		data = object.Data
	} else {
		type configMap struct {
			Data       map[string]string `json:"data"`
			BinaryData map[string][]byte `json:"binaryData"`
		}
		object, err := kube.NewResource[configMap](c.client, schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}).Get(ctx, from.Key)
		if err != nil {
			return nil, err
		}
		if object.BinaryData != nil {
			data = object.BinaryData
		}
		for name, value := range object.Data {
			data[name] = []byte(value)
		}
	}
	objects[from] = data
	return data, nil
}

func explain(from source, err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%s does not exist", from)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the agent has no right to get %s; grant it with: kubectl -n %s create rolebinding petiole-references "+
			"--clusterrole petiole-references --serviceaccount petiole-system:petiole-agent", from, from.Namespace)
	}
	return fmt.Errorf("%s: %w", from, err)
}
