// Command image packs static programs as a container image with one layer for each platform, without
// a container engine. The archive is an OCI layout; with one platform it is also what `docker save`
// writes. Equal input gives equal bytes.
//
//	image -name NAME:TAG -o image.tar linux/amd64=amd64/agent linux/arm/v7=arm/agent
package main

import (
	_ "crypto/sha256" // For go-digest.
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/petiole/petiole/hack/internal/archive"
)

type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// programs are by platform, as in linux/arm/v7.
type programs map[string][]archive.File

func main() {
	name := flag.String("name", "", "the image's name, with its tag")
	output := flag.String("o", "image.tar", "the archive to write")
	flag.Parse()
	if err := run(*name, *output, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(name, output string, args []string) error {
	all := programs{}
	for _, arg := range args {
		target, path, ok := strings.Cut(arg, "=")
		if !ok {
			return fmt.Errorf("%q is not PLATFORM=PROGRAM", arg)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		all[target] = append(all[target], archive.File{Name: filepath.Base(path), Data: data, Executable: true})
	}
	packed, err := pack(name, all)
	if err != nil {
		return err
	}
	return os.WriteFile(output, packed, 0o644)
}

func pack(name string, all programs) ([]byte, error) {
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	switch {
	case tag == "":
		return nil, fmt.Errorf("the name %q needs a tag, as in petiole.local/petiole:dev", name)
	case len(all) == 0:
		return nil, errors.New("an image needs at least one Linux platform")
	}
	files := layout{oci.ImageLayoutFile: encode(oci.ImageLayout{Version: oci.ImageLayoutVersion})}
	var images []oci.Descriptor
	for _, target := range slices.Sorted(maps.Keys(all)) {
		image, content, err := files.image(target, all[target])
		if err != nil {
			return nil, err
		}
		images = append(images, image)
		// Docker's own format has no place for a second platform.
		if len(all) == 1 {
			docker := dockerManifest{
				Config: blobPath(content.Config), RepoTags: []string{name}, Layers: []string{blobPath(content.Layers[0])},
			}
			files["manifest.json"] = encode([]dockerManifest{docker})
		}
	}
	index := files.blob(oci.MediaTypeImageIndex, indexOf(images...))
	index.Annotations = map[string]string{"io.containerd.image.name": name, oci.AnnotationRefName: tag}
	files[oci.ImageIndexFile] = indexOf(index)

	var list []archive.File
	for path, data := range files {
		list = append(list, archive.File{Name: path, Data: data})
	}
	return archive.Tar(list)
}

func parsePlatform(target string) (oci.Platform, error) {
	parts := append(strings.Split(target, "/"), "")
	if len(parts) < 3 || len(parts) > 4 || parts[0] != "linux" || parts[1] == "" {
		return oci.Platform{}, fmt.Errorf("%q is not a platform such as linux/amd64 or linux/arm/v7", target)
	}
	if parts[1] == "arm" && parts[2] == "" {
		parts[2] = "v7"
	}
	return oci.Platform{OS: parts[0], Architecture: parts[1], Variant: parts[2]}, nil
}

// layout is the archive's files by path.
type layout map[string][]byte

func (l layout) image(target string, programs []archive.File) (oci.Descriptor, oci.Manifest, error) {
	where, err := parsePlatform(target)
	if err != nil {
		return oci.Descriptor{}, oci.Manifest{}, err
	}
	if !slices.ContainsFunc(programs, func(f archive.File) bool { return f.Name == "agent" }) {
		return oci.Descriptor{}, oci.Manifest{}, fmt.Errorf("one of the programs for %s must be agent, the entry point", target)
	}
	layer, err := archive.Tar(programs)
	if err != nil {
		return oci.Descriptor{}, oci.Manifest{}, err
	}
	config := oci.Image{
		Platform: where,
		Config:   oci.ImageConfig{Env: []string{"PATH=/"}, Entrypoint: []string{"/agent"}},
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	}
	content := oci.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeImageManifest,
		Config:    l.blob(oci.MediaTypeImageConfig, encode(config)),
		Layers:    []oci.Descriptor{l.blob(oci.MediaTypeImageLayerGzip, archive.Gzip(layer))},
	}
	image := l.blob(oci.MediaTypeImageManifest, encode(content))
	image.Platform = &where
	return image, content, nil
}

func (l layout) blob(mediaType string, data []byte) oci.Descriptor {
	blob := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	l[blobPath(blob)] = data
	return blob
}

func indexOf(manifests ...oci.Descriptor) []byte {
	return encode(oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex, Manifests: manifests})
}

func blobPath(blob oci.Descriptor) string {
	return oci.ImageBlobsDir + "/sha256/" + blob.Digest.Encoded()
}

func encode[T oci.ImageLayout | oci.Image | oci.Manifest | oci.Index | []dockerManifest](value T) []byte {
	data, _ := json.Marshal(value) // Only strings and numbers are set, so this cannot fail.
	return data
}
