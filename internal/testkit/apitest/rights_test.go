package apitest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/petiole/petiole/pkg/api"
)

func TestRightsNamesTheMissingAndTheUnused(t *testing.T) {
	manifest := filepath.Join(t.TempDir(), "rbac.yaml")
	err := os.WriteFile(manifest, []byte(`rules:
- {apiGroups: [""], resources: [pods], verbs: [get, delete, "*"]}
- {apiGroups: [apps], resources: [jobs], verbs: [get]}
---
metadata: {namespace: home}
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: [one], verbs: [get]}
`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	s := New(t, Options{})
	s.requests = []Request{
		{Verb: "get", Resource: Pods}, {Verb: "get", Group: "batch", Resource: "jobs"},
		{Verb: "get", Resource: "secrets", Key: api.Key{Namespace: "home", Name: "one"}},
		{Verb: "get", Resource: "secrets", Key: api.Key{Namespace: "away", Name: "one"}},
	}
	missing, unused := s.Rights(manifest)
	if got, want := fmt.Sprintf("%q %q", missing, unused), `["get jobs.batch" "get secrets away one"] ["delete pods" "* pods" "get jobs.apps"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
