package doctor

import (
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// CRD is as much of a CustomResourceDefinition as is checked.
type CRD struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Versions []crdVersion `json:"versions"`
	} `json:"spec"`
}

type crdVersion struct {
	Name   string `json:"name"`
	Served bool   `json:"served"`
	Schema struct {
		Root schema `json:"openAPIV3Schema"`
	} `json:"schema"`
}

type schema struct {
	Properties map[string]schema `json:"properties"`
}

// CRDNames are those of Petiole's CRDs.
func CRDNames() []string {
	return []string{"configurations." + api.Group, "instances." + api.Group, "agentstatuses." + api.Group}
}

func (in *Install) definitions() (found results) {
	const apply = "Apply this release's CRDs with kubectl apply --server-side --force-conflicts, from deploy/crds or helm show crds. Helm never upgrades them."
	types := []reflect.Type{reflect.TypeFor[api.Configuration](), reflect.TypeFor[api.Instance](), reflect.TypeFor[api.AgentStatus]()}
	var missing, akris []string
	for i, name := range CRDNames() {
		at := slices.IndexFunc(in.CRDs, func(crd *CRD) bool { return crd.Name == name })
		if at < 0 {
			missing = append(missing, name)
			continue
		}
		crd := in.CRDs[at]
		served := slices.IndexFunc(crd.Spec.Versions, func(v crdVersion) bool { return v.Name == api.Version && v.Served })
		switch {
		case crd.DeletionTimestamp != nil:
			found.add(Failed, "Remove the finalizers of its objects, then apply the CRDs again.", "%s is being deleted.", name)
		case served < 0:
			found.add(Failed, apply, "%s does not serve %s.", name, api.Version)
		default:
			if lacking := crd.Spec.Versions[served].Schema.Root.lacks(types[i], ""); slices.Contains(lacking, "status") {
				akris = append(akris, name)
			} else if lacking != nil {
				found.add(Warning, apply, "%s is older than this plugin, and drops %s.", name, diagnose.Some(lacking))
			}
		}
	}
	if akris != nil {
		found.add(Failed, apply, "Akri's old CRDs are in place, and drop Petiole's fields: %s.", diagnose.Some(akris))
	}
	if missing != nil {
		found.add(Failed, apply, "Not installed: %s.", diagnose.Some(missing))
	}
	return found.orOK("All three are installed, with every field that this plugin knows.")
}

// lacks returns the fields of one of pkg/api's types that the schema does not have.
func (s schema) lacks(t reflect.Type, prefix string) (paths []string) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.PkgPath() != reflect.TypeFor[api.Key]().PkgPath() {
		return nil
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if inner, has := s.Properties[name]; name == "" {
			paths = append(paths, s.lacks(field.Type, prefix)...)
		} else if has {
			paths = append(paths, inner.lacks(field.Type, prefix+name+".")...)
		} else if name != "metadata" {
			paths = append(paths, prefix+name)
		}
	}
	return paths
}
