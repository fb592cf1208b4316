package main

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/hack/internal/archive"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRelease(t *testing.T, image string) release {
	return release{version: "1.2.3", image: must(parseNames("1.2.3", image)), root: "../..", out: t.TempDir()}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestNames(t *testing.T) {
	for _, c := range []struct{ version, image, want string }{
		{"1.2.3", "localhost/petiole:1", ""},
		{"0.0.0-g0123456-dirty", "host:5000/a/b:1", ""},
		{"1.2.3-rc.1-4-gabcdef0", "r.example/p:1", ""},
		{"dev", "r.example/p:1", "VERSION"},
		{"1.2", "r.example/p:1", "VERSION"},
		{"1.02.3", "r.example/p:1", "VERSION"},
		{"1.2.3-01", "r.example/p:1", "VERSION"},
		{"1.2.3+build", "r.example/p:1", "VERSION"},
		{"1.2.3", "petiole:1", "registry's host"},
		{"1.2.3", "team/petiole:1", "registry's host"},
		{"1.2.3", "r.example/Team/petiole:1", "invalid repository"},
		{"1.2.3", "r.example/p", "end in a tag"},
		{"1.2.3", "r.example/p:1@sha256:" + strings.Repeat("0", 64), "end in a tag"},
	} {
		_, err := parseNames(c.version, c.image)
		wantError(t, err, c.want)
	}
}

func TestWhereTheChartGoes(t *testing.T) {
	for _, c := range []struct{ image, charts, parent, want string }{
		{"r.example/team/petiole:1.2.3", "", "oci://r.example/team/charts", ""},
		{"host:5000/petiole:x", "", "oci://host:5000/charts", ""},
		{"r.example/team/agent:1.2.3", "oci://r.example/team/", "oci://r.example/team", ""},
		{"r.example/team/petiole:1.2.3", "r.example/team", "", "would replace the image"},
		{"r.example/team/petiole:1.2.3", "charts", "", "registry's host"},
		{placeholder + ":1.2.3", "", "", "say where"},
	} {
		parent, err := newRelease(t, c.image).chartParent(destination{charts: c.charts})
		wantError(t, err, c.want)
		if err == nil && parent != c.parent {
			t.Errorf("%+v: got %s", c, parent)
		}
	}
}

func TestInstallYAMLNamesOnlyTheReleasesImage(t *testing.T) {
	install := string(must(newRelease(t, "r.example/p:1.2.3").installYAML()))
	if strings.Contains(install, placeholder) || strings.Count(install, "image: r.example/p:1.2.3\n") != 3 {
		t.Errorf("the three workloads do not all have the image:\n%s", install)
	}
	var kinds []string
	for decoder := yaml.NewDecoder(strings.NewReader(install)); ; {
		var object struct{ Kind string }
		if decoder.Decode(&object) != nil {
			break
		}
		kinds = append(kinds, object.Kind)
	}
	if len(kinds) != strings.Count(install, "\nkind: ") || slices.Contains(kinds, "") {
		t.Errorf("the documents are of the kinds %q", kinds)
	}
	// kubectl applies a file in order.
	for _, kind := range kinds[:slices.Index(kinds, "Namespace")] {
		if kind != "CustomResourceDefinition" {
			t.Errorf("a %s comes before the namespace", kind)
		}
	}
}

func TestInstallYAMLRefusesWhatItWouldLeaveOut(t *testing.T) {
	r := newRelease(t, "r.example/p:1")
	r.root = t.TempDir()
	for kustomization, want := range map[string]string{"resources: []\npatches: []": "field patches", "resources: []": "no manifest"} {
		write(t, filepath.Join(r.root, "deploy", "kustomization.yaml"), kustomization)
		_, err := r.installYAML()
		wantError(t, err, want)
	}
}

func TestValuesKeepAllButTheImage(t *testing.T) {
	const before = "other:\n  tag: x\n\nimage:\n  # Where from.\n  repository: old # Yours.\n  tag:\n"
	for tag, want := range map[string]string{"1.2.3": `""`, "1.10": `"1.10"`} {
		got := string(must(newRelease(t, "host:5000/p:"+tag).withImage([]byte(before))))
		if got != "other:\n  tag: x\n\nimage:\n  # Where from.\n  repository: \"host:5000/p\" # Yours.\n  tag: "+want+"\n" {
			t.Errorf("with the tag %s:\n%s", tag, got)
		}
	}
	for _, values := range []string{"image: {repository: a, tag: b}", "image:\n  repository: a"} {
		_, err := newRelease(t, "r.example/p:1").withImage([]byte(values))
		wantError(t, err, "a line of its own")
	}
}

func TestArchivesHoldProgramsAndLicence(t *testing.T) {
	r, programs := newRelease(t, "r.example/p:1"), t.TempDir()
	for _, path := range []string{"linux-arm-v7/kubectl-petiole", "windows-amd64/kubectl-petiole.exe"} {
		write(t, filepath.Join(programs, path), "program")
		wantError(t, r.packPrograms(filepath.Join(programs, filepath.Dir(path))), "")
	}
	want := []archive.File{
		{Name: "LICENSE", Data: must(os.ReadFile("../../LICENSE"))},
		{Name: plugin, Data: []byte("program"), Executable: true},
		{Name: completer, Data: []byte(completerScript), Executable: true},
	}
	if got := must(archive.Untar(must(os.ReadFile(r.file("-linux-arm-v7.tar.gz"))))); !reflect.DeepEqual(got, want) {
		t.Errorf("the archive for Linux has %+v", got)
	}
	data := must(os.ReadFile(r.file("-windows-amd64.zip")))
	for _, name := range []string{plugin + ".exe", completer + ".exe"} {
		if got := must(fs.ReadFile(must(zip.NewReader(bytes.NewReader(data), int64(len(data)))), name)); string(got) != "program" {
			t.Errorf("%s is %q", name, got)
		}
	}
}
