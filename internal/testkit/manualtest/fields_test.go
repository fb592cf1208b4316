package manualtest

import (
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"sigs.k8s.io/yaml"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type schema struct {
	Properties map[string]schema
	Items      *schema
}

// leaves lists the paths of the fields. Kubernetes' own conditions count as one.
func (s schema) leaves(path string) []string {
	if s.Items != nil && len(s.Items.Properties) > 0 && !strings.HasSuffix(path, ".conditions") {
		return s.Items.leaves(path + "[]")
	}
	if len(s.Properties) == 0 || strings.HasSuffix(path, "KeyRef") {
		return []string{path[1:]}
	}
	var paths []string
	for name, field := range s.Properties {
		paths = append(paths, field.leaves(path+"."+name)...)
	}
	return paths
}

func TestTheReferenceHasEveryField(t *testing.T) {
	for heading, plural := range map[string]string{"Configuration": "configurations", "Instance": "instances", "AgentStatus": "agentstatuses"} {
		var crd struct {
			Spec struct {
				Versions []struct {
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		if err := yaml.Unmarshal([]byte(read(t, "deploy/crds/akri.sh_"+plural+".yaml")), &crd); err != nil {
			t.Fatal(err)
		}
		paths := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.leaves("")
		compare(t, heading, slices.DeleteFunc(paths, func(path string) bool { return !strings.Contains(path, ".") }))
	}
}
