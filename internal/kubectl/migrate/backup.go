package migrate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// specCopies are the annotations in which kubectl, kapp, and k3s or Fleet repeat the spec, inline values and all.
var specCopies = []string{corev1.LastAppliedConfigAnnotation, "kapp.k14s.io/original", "objectset.rio.cattle.io/applied"}

// saveBackup makes a new directory, with a file for each kind, so that each can be restored alone.
func (c *cluster) saveBackup(directory string, keepValues bool, found *findings) error {
	files := map[kind][]*stored{crdKind: c.crds, webhookKind: c.webhooks}
	for _, config := range c.configurations {
		object := config.stored
		if !keepValues {
			var left []string
			object.Spec, left = withoutValues(object)
			if len(left) > 0 {
				found.add(Note, configurationKind.of(&object.Meta),
					"the backup lacks the inline values of %s, which may be passwords, and refers to a Secret %s instead; --backup-values keeps them",
					some(left), valuesSecret(object))
			}
		}
		files[configurationKind] = append(files[configurationKind], &object)
	}
	for _, device := range c.instances {
		spec, err := json.Marshal(device.Spec)
		if err != nil {
			return err
		}
		files[instanceKind] = append(files[instanceKind], &stored{Meta: device.Meta, Spec: spec})
	}
	if err := os.Mkdir(directory, 0o700); err != nil {
		return fmt.Errorf("the backup needs a new directory: %w", err)
	}
	for k, objects := range files {
		if err := save(filepath.Join(directory, k.plural+".yaml"), k, objects); err != nil {
			return fmt.Errorf("saving the backup: %w", err)
		}
	}
	return nil
}

// save leaves out what the server assigns, and the finalizers and owners that would not be true of a new object.
func save(name string, k kind, objects []*stored) error {
	if len(objects) == 0 {
		return nil
	}
	var content bytes.Buffer
	for _, object := range objects {
		meta := metav1.ObjectMeta{Namespace: object.Meta.Namespace, Name: object.Meta.Name,
			Labels: object.Meta.Labels, Annotations: maps.Clone(object.Meta.Annotations)}
		for _, key := range specCopies {
			delete(meta.Annotations, key)
		}
		document, err := yaml.Marshal(struct {
			metav1.TypeMeta
			stored
		}{k.typeMeta(), stored{Meta: meta, Spec: object.Spec, Webhooks: object.Webhooks}})
		if err != nil {
			return fmt.Errorf("%s: %w", k.of(&meta), err)
		}
		content.WriteString("---\n")
		content.Write(document)
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = content.WriteTo(file)
	return errors.Join(err, file.Sync(), file.Close())
}

func valuesSecret(config stored) string { return config.Meta.Name + "-properties" }

// withoutValues turns inline discoveryProperties into references to a Secret. A restored
// Configuration then says what it lacks, and never runs with a wrong login.
func withoutValues(config stored) (spec json.RawMessage, left []string) {
	var tree map[string]any
	if kubejson.Unmarshal(config.Spec, &tree) != nil {
		return config.Spec, nil
	}
	properties, _, _ := unstructured.NestedFieldNoCopy(tree, "discoveryHandler", "discoveryProperties")
	items, _ := properties.([]any)
	for _, item := range items {
		property, _ := item.(map[string]any)
		name, _ := property["name"].(string)
		if value, _ := property["value"].(string); value == "" || name == "devicePluginResourceName" || name == "vfioPassthrough" {
			continue
		}
		delete(property, "value")
		property["valueFrom"] = map[string]map[string]string{"secretKeyRef": {"namespace": config.Meta.Namespace, "name": valuesSecret(config), "key": name}}
		left = append(left, name)
	}
	spec, _ = json.Marshal(tree) // It came as JSON.
	return spec, left
}
