package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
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
}

// maxBuildBytes is lower than the limit for a file, since kustomize keeps several copies of each object.
const maxBuildBytes = 4 << 20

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
	var refusal error
	r := reader{file: path, yield: func(d *Document, _ *Problem) bool {
		if d != nil && refusal == nil && slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
			refusal = checkLocal(filepath.Dir(path), d.Root)
		}
		return true // A generator's file need not be YAML.
	}}
	r.read(piece{text: content, line: 1})
	if r.refusal != "" {
		return errors.New(r.refusal)
	}
	return refusal
}

// checkLocal refuses what kustomize would fetch. It takes any base that is not on disk for a Git repository.
func checkLocal(directory string, kustomization *yaml.Node) error {
	var bases, files []*yaml.Node
	for _, pair := range Pairs(kustomization) {
		files = append(files, Get(pair.Value, "path"))
		for _, item := range Items(pair.Value) {
			if slices.Contains([]string{"resources", "bases", "components", "generators", "transformers", "validators"}, pair.Key.Value) {
				bases = append(bases, item)
			}
			files = slices.Concat(files, []*yaml.Node{item, Get(item, "path"), Get(item, "env")}, Items(item, "files"), Items(item, "envs"))
		}
	}
	for _, base := range bases {
		if _, err := os.Stat(filepath.Join(directory, base.Value)); err != nil && !strings.Contains(base.Value, "\n") {
			return fmt.Errorf("%s is not on disk; if it is remote, %s", base.Value, buildItYourself)
		}
	}
	for _, file := range files {
		if name := Text(file); strings.Contains(name, "://") && !strings.ContainsAny(name, " \n") {
			return fmt.Errorf("%s is remote; %s", name, buildItYourself)
		}
	}
	return nil
}
