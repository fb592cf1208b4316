package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// propertyReader reads discoveryProperties from Secrets and ConfigMaps.
type propertyReader struct {
	client *kube.Client
	// namespaces may hold those of any Configuration.
	namespaces []string
}

// readProperties reads each object once. Of two properties with one name, the later wins.
func (r propertyReader) readProperties(ctx context.Context, home string, properties []api.DiscoveryProperty) (map[string][]byte, error) {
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
		data, err := r.read(ctx, home, from, objects)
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

func (r propertyReader) read(ctx context.Context, home string, from source, objects map[source]map[string][]byte) (map[string][]byte, error) {
	if data, done := objects[from]; done {
		return data, nil
	}
	if from.Namespace != home && !slices.Contains(r.namespaces, from.Namespace) {
		return nil, fmt.Errorf("it is outside the Configuration's namespace; move it, or add %s to the agent's --reference-namespaces", from.Namespace)
	}
	data := map[string][]byte{}
	if from.kind == "Secret" {
		type secret struct {
			Data map[string][]byte `json:"data"`
		}
		object, err := kube.NewResource[secret](r.client, schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Get(ctx, from.Key)
		if err != nil {
			return nil, err
		}
		data = object.Data
	} else {
		type configMap struct {
			Data       map[string]string `json:"data"`
			BinaryData map[string][]byte `json:"binaryData"`
		}
		object, err := kube.NewResource[configMap](r.client, schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}).Get(ctx, from.Key)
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
