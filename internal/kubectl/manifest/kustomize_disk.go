package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// guardedDisk holds kustomize to this package's limits, and keeps it off the network.
type guardedDisk struct {
	filesys.FileSystem
	root    string
	used    map[string]bool
	bytes   int
	refusal error
	// kustomizes has, for a file's real path, the directories whose kustomization it is.
	kustomizes map[string][]string
}

// maxBuildBytes is lower than the limit for a file, since kustomize keeps several copies of each object.
const maxBuildBytes = 4 << 20

// CleanedAbs sees each file's name before it is read. ReadFile gets only the target of a symlink.
func (g *guardedDisk) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	if slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
		target, directory := realPath(path), filepath.Dir(path)
		if !slices.Contains(g.kustomizes[target], directory) {
			g.kustomizes[target] = append(g.kustomizes[target], directory)
		}
	}
	return g.FileSystem.CleanedAbs(path)
}

func (g *guardedDisk) ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	g.used[realPath(path)] = true
	content, err := load(file)
	if err == nil {
		err = g.check(path, content)
	}
	if err != nil {
		g.refusal = fmt.Errorf("%s: %w", filepath.Base(path), err)
		return nil, err
	}
	if realPath(path) == realPath(g.root) {
		return askForOrigins([]byte(content)), nil
	}
	return []byte(content), nil
}

const buildItYourself = "pipe kubectl kustomize into -f - instead"

func (g *guardedDisk) check(path, content string) error {
	g.bytes += len(content)
	if g.bytes > maxBuildBytes {
		return fmt.Errorf("with this file it has more than %d MiB; %s", maxBuildBytes>>20, buildItYourself)
	}
	// A generator's file need not be YAML.
	r := reader{file: path, yield: func(*Document, *Problem) bool { return true }}
	r.read(piece{text: content, line: 1})
	if r.refusal != "" {
		return errors.New(r.refusal)
	}
	for _, directory := range g.kustomizes[path] {
		if err := checkLocal(directory, content); err != nil {
			return err
		}
	}
	return nil
}
