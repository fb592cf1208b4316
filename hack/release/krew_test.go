package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestKrewManifestNamesEachArchive(t *testing.T) {
	r, programs := newRelease(t, "r.example/p:1"), t.TempDir()
	r.downloads = must(parseDownloads("https://example.com/v1/", r.version))
	var directories []string
	for _, program := range []string{"linux-arm-v7/" + plugin, "linux-arm-v6/" + plugin, "darwin-arm64/" + plugin, "windows-amd64/" + plugin + ".exe"} {
		write(t, filepath.Join(programs, program), program)
		directory := filepath.Join(programs, path.Dir(program))
		wantError(t, r.packPrograms(directory), "")
		directories = append(directories, directory)
	}
	wantError(t, r.writeKrewManifest(directories), "")
	var manifest krewPlugin
	wantError(t, yaml.UnmarshalStrict(must(os.ReadFile(filepath.Join(r.out, "petiole.yaml"))), &manifest), "")
	got := []string{manifest.Metadata.Name + " " + manifest.Spec.Version}
	for _, p := range manifest.Spec.Platforms {
		got = append(got, fmt.Sprint(p.Selector.MatchLabels, " ", p.URI, " ", p.Bin))
		if sum := fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(filepath.Join(r.out, path.Base(p.URI)))))); p.SHA256 != sum {
			t.Errorf("%s has the sum %s, and not %s", p.URI, sum, p.SHA256)
		}
	}
	if !slices.Equal(got, []string{
		"petiole v1.2.3",
		"map[arch:arm os:linux] https://example.com/v1/petiole-1.2.3-linux-arm-v7.tar.gz kubectl-petiole",
		"map[arch:arm64 os:darwin] https://example.com/v1/petiole-1.2.3-darwin-arm64.tar.gz kubectl-petiole",
		"map[arch:amd64 os:windows] https://example.com/v1/petiole-1.2.3-windows-amd64.zip kubectl-petiole.exe",
	}) {
		t.Errorf("got %q", got)
	}
}

func TestDownloads(t *testing.T) {
	if got := must(parseDownloads("", "1.2.3")).String(); got != homepage+"/releases/download/v1.2.3" {
		t.Errorf("the default is %s", got)
	}
	for _, given := range []string{"example.com/v1", "ftp://example.com", "https://user:secret@example.com"} {
		_, err := parseDownloads(given, "1.2.3")
		wantError(t, err, "DOWNLOADS")
	}
}
