// Command image packs static programs as a one-layer container image, without a container engine.
// The archive is both an OCI layout and what `docker save` writes. Equal input gives equal bytes.
package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const mediaPrefix = "application/vnd.oci.image."

type file struct {
	name string
	data []byte
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type config struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
	Config       struct {
		Env        []string
		Entrypoint []string
	} `json:"config"`
	RootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

// manifest is an image's manifest or, with Manifests, the layout's index.
type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Config        descriptor   `json:"config,omitzero"`
	Layers        []descriptor `json:"layers,omitempty"`
	Manifests     []descriptor `json:"manifests,omitempty"`
}

type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func main() {
	name := flag.String("name", "", "the image's name, with its tag")
	arch := flag.String("arch", "", "the programs' GOARCH")
	output := flag.String("o", "image.tar", "the archive to write")
	flag.Parse()
	if err := run(*name, *arch, *output, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(name, arch, output string, paths []string) error {
	var programs []file
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		programs = append(programs, file{filepath.Base(path), data})
	}
	archive, err := pack(name, arch, programs)
	if err != nil {
		return err
	}
	return os.WriteFile(output, archive, 0o644)
}

func pack(name, arch string, programs []file) ([]byte, error) {
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	switch {
	case tag == "":
		return nil, fmt.Errorf("the name %q needs a tag, as in petiole.local/petiole:dev", name)
	case arch == "":
		return nil, errors.New("-arch is required")
	case !slices.ContainsFunc(programs, func(f file) bool { return f.name == "agent" }):
		return nil, errors.New("one of the programs must be agent, the entry point")
	}
	layerData, err := tarOf(programs, 0o755)
	if err != nil {
		return nil, err
	}
	var files layout
	layer := files.blob("layer.v1.tar", layerData)

	settings := config{Architecture: arch, OS: "linux"}
	settings.Config.Env, settings.Config.Entrypoint = []string{"PATH=/"}, []string{"/agent"}
	settings.RootFS.Type, settings.RootFS.DiffIDs = "layers", []string{layer.Digest}
	settingsBlob := files.blob("config.v1+json", encode(settings))

	image := files.blob("manifest.v1+json", encode(manifest{
		SchemaVersion: 2, MediaType: mediaPrefix + "manifest.v1+json", Config: settingsBlob, Layers: []descriptor{layer},
	}))
	image.Annotations = map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag}

	return tarOf(append(files,
		file{"oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		file{"index.json", encode(manifest{SchemaVersion: 2, MediaType: mediaPrefix + "index.v1+json", Manifests: []descriptor{image}})},
		file{"manifest.json", encode([]dockerManifest{{Config: settingsBlob.path(), RepoTags: []string{name}, Layers: []string{layer.path()}}})},
	), 0o644)
}

type layout []file

func (l *layout) blob(mediaType string, data []byte) descriptor {
	blob := descriptor{MediaType: mediaPrefix + mediaType, Digest: digest(data), Size: len(data)}
	*l = append(*l, file{blob.path(), data})
	return blob
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func (d descriptor) path() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

func encode[T config | manifest | []dockerManifest](value T) []byte {
	data, _ := json.Marshal(value) // These types hold only strings and numbers.
	return data
}

// tarOf leaves out all that differs between two builds: order, owners and times.
func tarOf(files []file, mode int64) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, f := range slices.SortedFunc(slices.Values(files), func(a, b file) int { return strings.Compare(a.name, b.name) }) {
		if err := writer.WriteHeader(&tar.Header{Name: f.name, Mode: mode, Size: int64(len(f.data)), ModTime: time.Unix(0, 0)}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
