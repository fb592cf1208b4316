package manifest_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/petiole/petiole/internal/kubectl/manifest"
)

// onlyStubs leaves nothing on PATH but programs that note their start.
func onlyStubs(t *testing.T) (ran func() bool) {
	t.Helper()
	directory := t.TempDir()
	note := filepath.Join(directory, "ran")
	for _, name := range []string{"git", "helm", "docker", "function"} {
		if err := os.WriteFile(filepath.Join(directory, name), []byte("#!/bin/sh\n: > '"+note+"'\nexit 1\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", directory)
	return func() bool { return os.Remove(note) == nil }
}

func TestAKustomizationFetchesAndRunsNothing(t *testing.T) {
	ran := onlyStubs(t)
	var fetched atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Store(true) }))
	defer server.Close()
	const builtin = "apiVersion: builtin\nmetadata: {name: p}\n"
	patcher := builtin + "kind: PatchTransformer\npath: " + server.URL + "\n"
	for _, kustomization := range []string{
		"Resources: ['git@127.0.0.1:a/b']",
		"resources: []\nresources: [URL]",
		`resources: ["git@127.0.0.1:a/b\n"]`,
		"resources: [git@127.0.0.1/a/b]",
		"patches: [{Path: URL}]",
		"patches: [{path: 'URL/a b'}]",
		"configMapGenerator: [{name: c, files: ['key=URL/a b']}]",
		"resources: [linked]",
		"transformers: [patcher]",
		"transformers: [more]",
		"transformers:\n- |\n  " + strings.ReplaceAll(patcher, "\n", "\n  "),
		"generators: [generator]",
		"generators: [chart]",
		"transformers: [function]",
		"helmCharts: [{name: a, repo: URL}]",
	} {
		inDirectory(t, map[string]string{
			"kustomization.yaml": strings.ReplaceAll(kustomization, "URL", server.URL),
			"patcher":            patcher,
			"more/patcher":       patcher, "more/kustomization.yaml": "resources: [patcher]",
			"generator": builtin + "kind: ConfigMapGenerator\nenvs: [" + server.URL + "]\n",
			"chart":     builtin + "kind: HelmChartInflationGenerator\nname: a\nrepo: " + server.URL + "\n",
			"function":  "apiVersion: a/v1\nkind: F\nmetadata:\n  name: f\n  annotations: {config.kubernetes.io/function: 'exec: {path: function}'}\n",

			"git@127.0.0.1/a/b/kustomization.yaml": "namePrefix: a",
			"linked/target":                        "resources: [" + server.URL + "]",
		})
		if err := os.Symlink("target", "linked/kustomization.yaml"); err != nil {
			t.Fatal(err)
		}
		got := summary(manifest.Files{Tree: true}.Read("."))
		if didFetch, didRun := fetched.Swap(false), ran(); didFetch || didRun {
			t.Errorf("%q: fetched is %t, and ran is %t", kustomization, didFetch, didRun)
		}
		expect(t, got, "kustomization.yaml: error: the kustomization cannot be built")
	}
}

func TestWhatOnlyLooksRemoteIsBuilt(t *testing.T) {
	ran := onlyStubs(t)
	const directory = "me@127.0.0.1/lab/apps"
	inDirectory(t, map[string]string{
		directory + "/kustomization.yaml":      "resources: [a@b.yaml, flux/kustomization.yaml]\ntransformers: [notes]\n",
		directory + "/a@b.yaml":                named("a"),
		directory + "/flux/kustomization.yaml": "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: k}\nspec: {path: ./a}\n",
		directory + "/notes": "apiVersion: builtin\nkind: AnnotationsTransformer\nmetadata: {name: n}\nannotations: {docs: 'https://example.invalid'}\n" +
			"fieldSpecs: [{path: metadata/annotations, create: true}]\n",
	})
	expect(t, summary(manifest.Files{Tree: true}.Read(directory)), directory+"/a@b.yaml:1 Configuration a", directory+"/flux/kustomization.yaml:1 Kustomization k")
	if ran() {
		t.Error("a directory was taken for a Git repository")
	}
}
