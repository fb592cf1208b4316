package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/petiole/petiole/hack/internal/archive"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decode[T any](data []byte) (value T) {
	err := json.Unmarshal(data, &value)
	return must(value, err)
}

func program(name, content string) archive.File {
	return archive.File{Name: name, Data: []byte(content), Executable: true}
}

func unpack(name string, all programs) layout {
	files := layout{}
	for _, file := range must(archive.Untar(must(pack(name, all)))) {
		files[file.Name] = file.Data
	}
	return files
}

func (l layout) follow(t *testing.T, d oci.Descriptor) []byte {
	t.Helper()
	data := l[blobPath(d)]
	if digest.FromBytes(data) != d.Digest || int64(len(data)) != d.Size {
		t.Fatalf("%+v does not describe its blob", d)
	}
	return data
}

func (l layout) images(t *testing.T) []oci.Descriptor {
	t.Helper()
	return decode[oci.Index](l.follow(t, decode[oci.Index](l["index.json"]).Manifests[0])).Manifests
}

func TestEachPlatformLeadsToItsOwnProgram(t *testing.T) {
	files := unpack("host:5000/petiole:1", programs{
		"linux/amd64": {program("agent", "amd64")}, "linux/arm64": {program("agent", "arm64")}, "linux/arm": {program("agent", "armv7")},
	})
	images := files.images(t)
	if len(images) != 3 {
		t.Fatalf("the index has %+v", images)
	}
	for _, entry := range images {
		image := decode[oci.Manifest](files.follow(t, entry))
		layer := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(files.follow(t, image.Layers[0]))))))
		if agent := must(archive.Untar(layer))[0]; string(agent.Data) != entry.Platform.Architecture+entry.Platform.Variant || !agent.Executable {
			t.Errorf("%+v has the agent %+v", entry.Platform, agent)
		}
		settings := decode[oci.Image](files.follow(t, image.Config))
		if !reflect.DeepEqual(&settings.Platform, entry.Platform) || settings.RootFS.DiffIDs[0] != digest.FromBytes(layer) {
			t.Errorf("%+v has the configuration %+v", entry.Platform, settings)
		}
	}
	if files["manifest.json"] != nil {
		t.Error("Docker would load one platform, whichever it runs on")
	}
}

func TestOnePlatformIsInDockersFormatToo(t *testing.T) {
	files := unpack("host:5000/petiole:dev", programs{"linux/arm64": {program("agent", "a")}})
	image := decode[oci.Manifest](files.follow(t, files.images(t)[0]))
	docker := decode[[]dockerManifest](files["manifest.json"])[0]
	if docker.Config != blobPath(image.Config) || docker.Layers[0] != blobPath(image.Layers[0]) || docker.RepoTags[0] != "host:5000/petiole:dev" {
		t.Errorf("Docker's manifest is %+v", docker)
	}
}

func TestOrderOfProgramsDoesNotMatter(t *testing.T) {
	agent, controller := program("agent", "a"), program("controller", "c")
	first := must(pack("p:1", programs{"linux/amd64": {agent, controller}, "linux/arm64": {agent}}))
	for range 10 {
		if !bytes.Equal(first, must(pack("p:1", programs{"linux/arm64": {agent}, "linux/amd64": {controller, agent}}))) {
			t.Fatal("the archives differ")
		}
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	agent := []archive.File{program("agent", "a")}
	for _, c := range []struct {
		name string
		all  programs
		want string
	}{
		{"host:5000/petiole", programs{"linux/amd64": agent}, "needs a tag"},
		{"petiole:1", nil, "at least one"},
		{"petiole:1", programs{"linux/": agent}, "not a platform"},
		{"petiole:1", programs{"amd64": agent}, "not a platform"},
		{"petiole:1", programs{"darwin/arm64": agent}, "not a platform"},
		{"petiole:1", programs{"linux/amd64": {program("other", "o")}}, "entry point"},
	} {
		if _, err := pack(c.name, c.all); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
