package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func untar(archive []byte) map[string][]byte {
	files := map[string][]byte{}
	reader := tar.NewReader(bytes.NewReader(archive))
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		files[must(header, err).Name] = must(io.ReadAll(reader))
	}
}

func decode[T any](data []byte) (value T) {
	err := json.Unmarshal(data, &value)
	return must(value, err)
}

func TestBothFormatsLeadToTheProgram(t *testing.T) {
	files := untar(must(pack("host:5000/petiole:dev", "arm64", []file{{"agent", []byte("program")}})))
	follow := func(d descriptor) []byte {
		data := files[d.path()]
		if digest(data) != d.Digest || len(data) != d.Size {
			t.Fatalf("%+v does not describe its blob", d)
		}
		return data
	}
	image := decode[manifest](follow(decode[manifest](files["index.json"]).Manifests[0]))
	if got := string(untar(follow(image.Layers[0]))["agent"]); got != "program" {
		t.Errorf("the layer's agent is %q", got)
	}
	if settings := decode[config](follow(image.Config)); settings.Architecture != "arm64" || settings.RootFS.DiffIDs[0] != image.Layers[0].Digest {
		t.Errorf("the configuration is %+v", settings)
	}
	docker := decode[[]dockerManifest](files["manifest.json"])[0]
	if docker.Config != image.Config.path() || docker.Layers[0] != image.Layers[0].path() || docker.RepoTags[0] != "host:5000/petiole:dev" {
		t.Errorf("Docker's manifest is %+v", docker)
	}
}

func TestOrderOfProgramsDoesNotMatter(t *testing.T) {
	agent, controller := file{"agent", []byte("a")}, file{"controller", []byte("c")}
	if !bytes.Equal(must(pack("p:1", "amd64", []file{agent, controller})), must(pack("p:1", "amd64", []file{controller, agent}))) {
		t.Error("the archives differ")
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for _, c := range []struct{ name, arch, program, want string }{
		{"host:5000/petiole", "amd64", "agent", "needs a tag"},
		{"petiole:1", "", "agent", "-arch"},
		{"petiole:1", "amd64", "other", "entry point"},
	} {
		if _, err := pack(c.name, c.arch, []file{{name: c.program}}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
