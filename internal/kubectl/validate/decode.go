package validate

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
)

// decode returns a node as the JSON value that kubectl would send. What the API server would refuse
// for the type want becomes a problem, and is left out. A nil type takes anything.
func (c *Configuration) decode(node *yaml.Node, want reflect.Type, field string) any {
	node = yamlnode.Resolve(node)
	if yamlnode.IsNull(node) || c.Problems.Full() {
		return nil
	}
	for want != nil && want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	if want != nil && reflect.PointerTo(want).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return c.decodeOpaque(node, want, field)
	}
	is := func(kinds ...reflect.Kind) bool { return want == nil || slices.Contains(kinds, want.Kind()) }
	var value any
	switch {
	case node.Kind == yaml.MappingNode && is(reflect.Struct, reflect.Map):
		return c.decodeMapping(node, want, field)
	case node.Kind == yaml.SequenceNode && is(reflect.Slice):
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			name := fmt.Sprintf("%s[%d]", field, i)
			c.fields[name] = yamlnode.Pair{Key: item, Value: item}
			items[i] = c.decode(item, element(want), name)
		}
		return items
	case node.Kind == yaml.ScalarNode:
		value = scalar(node)
	}
	switch value := value.(type) {
	case string:
		if is(reflect.String) {
			return value
		}
	case bool:
		if is(reflect.Bool) {
			return value
		}
	case float64:
		const exact = 1 << 53
		whole := value == math.Trunc(value) && math.Abs(value) < exact
		if want == nil || whole && is(reflect.Int, reflect.Int32, reflect.Int64) && !want.OverflowInt(int64(value)) {
			return value
		}
	}
	c.refuse(field, mismatch(node, want))
	return nil
}

// decodeOpaque is for types that decode themselves, such as a time or an embedded PodSpec.
func (c *Configuration) decodeOpaque(node *yaml.Node, want reflect.Type, field string) any {
	if want.Name() == "RawExtension" && node.Kind != yaml.MappingNode {
		c.refuse(field, mismatch(node, want))
		return nil
	}
	value := c.decode(node, embedded[field], field)
	content, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(content, reflect.New(want).Interface())
	}
	if err != nil {
		c.refuse(field, err.Error())
		return nil
	}
	return value
}

var embedded = EmbeddedTypes()

// EmbeddedTypes are what the controller strictly decodes fields into. The CRD takes anything there.
func EmbeddedTypes() map[string]reflect.Type {
	return map[string]reflect.Type{
		podSpecField:                    reflect.TypeFor[corev1.PodSpec](),
		jobSpecField:                    reflect.TypeFor[batchv1.JobSpec](),
		"spec.instanceServiceSpec":      reflect.TypeFor[corev1.ServiceSpec](),
		"spec.configurationServiceSpec": reflect.TypeFor[corev1.ServiceSpec](),
	}
}

func (c *Configuration) decodeMapping(node *yaml.Node, want reflect.Type, field string) any {
	pairs, err := yamlnode.Pairs(node, field)
	if err != nil {
		problem := c.document.Explain(err)
		problem.Message = field + ": " + problem.Message
		c.Problems = append(c.Problems, problem)
		c.unread[field] = true
		return nil
	}
	slices.SortFunc(pairs, func(a, b yamlnode.Pair) int { return strings.Compare(a.Key.Value, b.Key.Value) })
	known := FieldsOf(want)
	object := map[string]any{}
	for _, pair := range pairs {
		key := pair.Key.Value
		name := strings.TrimPrefix(field+"."+key, ".")
		c.fields[name] = pair
		inner := element(want)
		if known != nil {
			inner = known[key]
			if inner == nil && !c.Problems.Full() {
				c.refuseUnknown(field, name, key, known)
				continue
			}
		}
		// The API server drops a null.
		if value := c.decode(pair.Value, inner, name); value != nil {
			object[key] = value
		}
	}
	return object
}

func (c *Configuration) refuseUnknown(parent, field, key string, known map[string]reflect.Type) {
	names := slices.Sorted(maps.Keys(known))
	if parent == "spec" { // The type has these old fields of Akri's only so that validation can refuse them.
		names = slices.DeleteFunc(names, func(name string) bool { return name == "protocol" || name == "brokerPodSpec" })
	}
	nearest := details.Nearest(key, names)
	if nearest == "" {
		c.fail(field, "unknown field; the fields here are "+strings.Join(names, ", "))
		return
	}
	c.fail(field, fmt.Sprintf("unknown field; did you mean %q?", nearest))
	c.misspelt = append(c.misspelt, strings.TrimPrefix(parent+"."+nearest, "."))
}

func element(container reflect.Type) reflect.Type {
	if container == nil || container.Kind() == reflect.Struct {
		return nil
	}
	return container.Elem()
}

// FieldsOf returns a struct's fields by their JSON names, and nil for any other type.
func FieldsOf(t reflect.Type) map[string]reflect.Type {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == "" && field.Anonymous {
			maps.Copy(fields, FieldsOf(field.Type))
		} else if name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}

// scalar reads a value by the rules of YAML 1.1, as kubectl does, in which an unquoted no is false.
func scalar(node *yaml.Node) any {
	var number float64
	var truth bool
	switch tag := node.ShortTag(); {
	case (tag == "!!int" || tag == "!!float") && node.Decode(&number) == nil:
		return number
	case (tag == "!!bool" || node.Style == 0) && node.Decode(&truth) == nil:
		return truth
	}
	return node.Value
}

func mismatch(node *yaml.Node, want reflect.Type) string {
	got := details.Quote(node.Value)
	switch {
	case node.Kind == yaml.MappingNode:
		got = "a mapping"
	case node.Kind == yaml.SequenceNode:
		got = "a list"
	case want.Kind() == reflect.String:
		return fmt.Sprintf("must be text, and YAML reads %s as a number or a boolean; write it as %s", node.Value, got)
	}
	need := "a whole number, without quotes"
	switch want.Kind() {
	case reflect.String:
		need = "text; for several lines, put | after the colon"
	case reflect.Int32:
		need += ", of at most 2147483647"
	case reflect.Bool:
		need = "true or false, without quotes"
	case reflect.Slice:
		need = "a list"
	case reflect.Struct, reflect.Map:
		need = "a mapping, written as key: value"
	}
	return "is " + got + "; it must be " + need
}
