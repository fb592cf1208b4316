package manifest

import (
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// IsKustomization knows one without a kind too, which kustomize allows.
func (d *Document) IsKustomization() bool {
	if d.Kind() != "" || len(Pairs(d.Root)) == 0 || Size(d.Root) > maxBuildBytes {
		return d.Kind() == types.KustomizationKind
	}
	content, err := yaml.Marshal(d.Root)
	return err == nil && new(types.Kustomization).Unmarshal(content) == nil
}

func kustomizationIn(directory string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if _, err := os.Stat(filepath.Join(directory, name)); err == nil {
			return filepath.Join(directory, name)
		}
	}
	return ""
}

// realPath is the name by which kustomize opens a file.
func realPath(path string) string {
	directory, name, _ := filesys.MakeFsOnDisk().CleanedAbs(path) // One that is missing is not opened.
	return directory.Join(name)
}

// build is what a kustomization gives.
type build struct {
	documents Documents
	// used has the real paths of the files that went into it.
	used map[string]bool
}

// kustomize builds as kubectl apply -k does. Unless it is required to work, a failure is a warning and
// uses no file, so that the files are still read one by one.
func kustomize(file string, required bool) build {
	disk := &guardedDisk{FileSystem: filesys.MakeFsOnDisk(), root: file, used: map[string]bool{}, kustomizes: map[string][]string{}}
	// Kustomize would clone a relative path that looks like a repository's.
	objects, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(disk, realPath(filepath.Dir(file)))
	if err != nil {
		if disk.refusal != nil { // Kustomize buries it, or takes the file for missing.
			err = disk.refusal
		}
		problem := &Problem{File: file, Warning: !required, Message: "the kustomization cannot be built: " + strings.Join(strings.Fields(err.Error()), " ")}
		return build{documents: func(yield func(*Document, *Problem) bool) { yield(nil, problem) }}
	}
	return build{used: disk.used, documents: func(yield func(*Document, *Problem) bool) {
		sources := sources{kustomization: file, byFile: map[string][]*Document{}}
		for _, object := range objects.Resources() {
			if !yield(sources.document(object)) {
				return
			}
		}
	}}
}

// beside takes a file that a working kustomization does not name. It need not be a manifest at all.
func (b build) beside(file Documents) Documents {
	if b.used == nil {
		return file
	}
	return func(yield func(*Document, *Problem) bool) {
		for d, problem := range file {
			if (d == nil || d.Kind() != "") && !yield(d, problem) {
				return
			}
		}
	}
}
