package manifest_test

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/petiole/petiole/internal/kubectl/manifest"
)

// inDirectory makes the files, and works among them.
func inDirectory(t *testing.T, files map[string]string) {
	t.Helper()
	tree := fstest.MapFS{}
	for name, content := range files {
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	t.Chdir(t.TempDir())
	if err := os.CopyFS(".", tree); err != nil {
		t.Fatal(err)
	}
}

func named(name string) string {
	return "apiVersion: akri.sh/v0\nkind: Configuration\nmetadata:\n  name: " + name + "\nspec:\n  capacity: 1\n"
}

func TestAKustomizationIsBuilt(t *testing.T) {
	inDirectory(t, map[string]string{
		"base/kustomization.yaml": "resources: [two.yaml]\n",
		"base/two.yaml":           "\ufeff" + strings.ReplaceAll(named("a")+"---\n"+named("ab"), "\n", "\r\n"),
		"app/kustomization.yml": "resources: [../base]\nnamePrefix: x-\npatches:\n- {path: patch.yaml, target: {name: ab}}\n" +
			"configMapGenerator:\n- {name: c, files: [settings.yaml]}\n",
		"app/patch.yaml":     "- {op: replace, path: /spec/capacity, value: 7}\n",
		"app/settings.yaml":  "not: an object\n",
		"app/values.yaml":    "not: an object\n",
		"app/unlisted.yaml":  named("unlisted"),
		"plain/below/b.yml":  named("b"),
		"z/Chart.yaml":       "name: z\n",
		"z/templates/a.yaml": "{{ if .Values.a }}\n- :",
		".git/c.yaml":        named("c"),
	})
	built := []string{"base/two.yaml:1 Configuration x-a", "base/two.yaml:8 Configuration x-ab", "app/kustomization.yml:0 ConfigMap x-c-"}
	expect(t, summary(manifest.Files{}.Read("app")), append(built, "app/unlisted.yaml:1")...)
	expect(t, summary(manifest.Files{Tree: true}.Read(".")), append(built, "base/two.yaml:1", "base/two.yaml:8", "plain/below/b.yml:1", "z/Chart.yaml:1")...)
	expect(t, summary(manifest.Files{}.Read("plain")))

	for d := range (manifest.Files{}).Read("app") {
		if capacity := manifest.Get(d.Root, "spec", "capacity"); d.Root.Line == 8 && (capacity.Value != "7" || capacity.Line != 13) {
			t.Errorf("the patched capacity is %s, on line %d", capacity.Value, capacity.Line)
		}
	}
}

func TestAKustomizationThatCannotBeBuilt(t *testing.T) {
	for kustomization, cause := range map[string]string{
		"resources: [missing.yaml]":                   "missing.yaml is not on disk",
		"resources: ['https://example.invalid/a']":    "https://example.invalid/a is not on disk",
		"patches: [{path: 'http://example.invalid'}]": "http://example.invalid is remote",
		"resources: [large]":                          "more than 4 MiB",
		"resources: [cycle]":                          "nested more than 100",
		"resourcez: [a.yaml]":                         `unknown field "resourcez"`,
	} {
		inDirectory(t, map[string]string{"kustomization.yaml": kustomization, "a.yaml": named("a"), "cycle": "a: &a [*a]", "large": strings.Repeat(" ", 5<<20)})
		const failed = ": the kustomization cannot be built"
		got := summary(manifest.Files{}.Read("."))
		expect(t, got, "kustomization.yaml: warning"+failed, "a.yaml:1", "kustomization.yaml:1")
		if !strings.Contains(got[0], cause) {
			t.Errorf("%s gave %s, want %s", kustomization, got[0], cause)
		}
		expect(t, summary(manifest.Files{Tree: true}.Read(".")), "kustomization.yaml: error"+failed)
	}
}
