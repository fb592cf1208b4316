package kubectl_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func TestValidateStrict(t *testing.T) {
	const external = "apiVersion: akri.sh/v0\nkind: Configuration\nmetadata: {name: a}\nspec: {discoveryHandler: {name: mine}}\n"
	run(t, external, "validate", "-f-").expect(t, 0, "0 errors, 1 warning")
	run(t, external, "validate", "--strict", "-f-").expect(t, 1, "0 errors, 1 warning")
	run(t, "", "validate", "--strict", "-f", "../../examples/zigbee.yaml").expect(t, 0, "0 warnings; 1 workload checked too")
}

func TestADirectoryWithAKustomization(t *testing.T) {
	read := func(path string) *fstest.MapFile {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return &fstest.MapFile{Data: content}
	}
	written := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
	root := t.TempDir()
	err := os.CopyFS(root, fstest.MapFS{
		"zigbee/kustomization.yaml": written("resources:\n- zigbee.yaml\n"),
		"zigbee/zigbee.yaml":        read("../../examples/zigbee.yaml"),
		"broken/kustomization.yaml": written("resources: [a.yaml]\nnamespace: home\n"),
		"broken/a.yaml": written("apiVersion: akri.sh/v0\nkind: Configuration\nmetadata: {name: a}\nspec:\n  discoveryHandler:\n" +
			"    name: udev\n    discoveryDetails: |\n      udevRules:\n      - KERNEL=\"tty\"\n"),
		"flux/ks.yaml":                written("apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: a}\n"),
		"flux/app/kustomization.yaml": written("resources: [release.yaml]\nconfigMapGenerator: [{name: mine, files: [config/config.yaml]}]\n"),
		"flux/app/config/config.yaml": read("convert/testdata/config.yaml"),
		"flux/app/old.yaml":           read("convert/testdata/helmrelease.yaml"),
		"flux/app/release.yaml": written("apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: a}\n" +
			"spec: {values: {image: {repository: generic-device-plugin}, args: [--config=/config/config.yaml]}}\n"),
	})
	if err != nil {
		t.Fatal(err)
	}
	in := func(path string) string { return filepath.Join(root, path) }
	run(t, "", "validate", "--strict", "-f", in("zigbee")).expect(t, 0, "1 Configuration checked: 0 errors")
	run(t, "", "validate", "-f", in("zigbee/kustomization.yaml"), in("zigbee/zigbee.yaml")).expect(t, 0, "1 other object skipped")
	run(t, "", "validate", "-f", in("broken")).expect(t, 1, "a.yaml:9:15: error: discoveryDetails")
	converted := run(t, "", "convert", "-f", in("flux"))
	converted.expect(t, 0, "devic.es/zigbee")
	run(t, converted.stdout, "validate", "-f-").expect(t, 0, "2 Configurations checked")
}
