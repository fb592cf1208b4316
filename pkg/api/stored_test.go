package api

import (
	"bytes"
	"os"
	"testing"

	"sigs.k8s.io/yaml"
)

// testdata has objects as clusters store them, with every field. Add to them, but never edit one to make this pass.
func TestStoredObjectsOpenWhole(t *testing.T) {
	for _, file := range []string{"configuration", "configuration-job", "configuration-dra", "configuration-lost"} {
		if faults := openWhole[Configuration](t, file).Spec.Validate(); len(faults) > 0 {
			t.Errorf("%s is refused: %v", file, faults)
		}
	}
	openWhole[Instance](t, "instance")
	openWhole[Instance](t, "instance-dra")
	openWhole[Instance](t, "instance-renamed")
	openWhole[AgentStatus](t, "agentstatus")
	openWhole[AgentStatus](t, "agentstatus-scan")
}

func openWhole[T any](t *testing.T, file string) (object *T) {
	t.Helper()
	must := func(data []byte, err error) []byte {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		return data
	}
	stored := must(os.ReadFile("testdata/v0/" + file + ".yaml"))
	must(nil, yaml.UnmarshalStrict(stored, &object))
	want, got := must(yaml.YAMLToJSON(stored)), must(yaml.YAMLToJSON(must(yaml.Marshal(object))))
	if !bytes.Equal(got, want) {
		t.Errorf("%s came back as\n%s\nwant\n%s", file, got, want)
	}
	return object
}
