package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

var (
	// repository is what kustomize clones, even if a directory has that name.
	repository = regexp.MustCompile(`^(git::)?([a-z]+://|github\.com[/:]|[a-z][a-z0-9-]*@[^/:]*[/:])`)
	// download is a file that kustomize fetches. A generator's may have a key in front.
	download = regexp.MustCompile(`^([^=\n]*=)?https?://`)
	// fileKeys name files, in a kustomization or in the config of a built-in plugin.
	fileKeys = strings.Fields("path paths files env envs crds configurations patchesStrategicMerge targetFilePath")
)

// checkLocal refuses a kustomization for which kustomize would fetch something. It decodes as kustomize does,
// which takes keys in any case, and repeated ones.
func checkLocal(directory, content string) error {
	var k types.Kustomization
	_ = k.Unmarshal([]byte(content)) // Kustomize refuses a bad one, unless it is a resource that only has the name.
	k.FixKustomization()
	plugins := slices.Concat(k.Generators, k.Transformers, k.Validators)
	for _, base := range slices.Concat(k.Resources, k.Components, plugins) {
		if _, err := os.Stat(filepath.Join(directory, base)); err != nil && !strings.Contains(base, "\n") {
			return fmt.Errorf("%s is not on disk; if it is remote, %s", base, buildItYourself)
		}
		if repository.MatchString(strings.ToLower(base)) {
			return remote(base)
		}
	}
	for _, plugin := range plugins {
		if err := checkPlugin(directory, plugin); err != nil {
			return err
		}
	}
	var decoded yaml.Node
	if err := decoded.Encode(k); err != nil {
		return err
	}
	return checkFiles(&decoded, false)
}

func remote(name string) error { return fmt.Errorf("%s is remote; %s", name, buildItYourself) }

// checkPlugin takes a config that is written in place, or its path.
func checkPlugin(directory, plugin string) error {
	configs, path := Read("a plugin's config", strings.NewReader(plugin)), filepath.Join(directory, plugin)
	if !strings.Contains(plugin, "\n") {
		// What a directory's configs name is known only once they are built.
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return fmt.Errorf("%s is a directory of plugins, which may fetch files; %s", plugin, buildItYourself)
		}
		configs = readFile(path)
	}
	for d, problem := range configs {
		if problem != nil {
			return fmt.Errorf("%s: %s", problem.File, problem.Message)
		}
		if err := checkFiles(d.Root, false); err != nil {
			return err
		}
	}
	return nil
}

// checkFiles looks for a URL under any of the fileKeys.
func checkFiles(node *yaml.Node, namesFiles bool) error {
	node = yamlnode.Resolve(node)
	if name := decodedText(node); namesFiles && download.MatchString(strings.ToLower(name)) {
		return remote(name)
	}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode {
			key := decodedText(node.Content[i-i%2])
			namesFiles = slices.ContainsFunc(fileKeys, func(known string) bool { return strings.EqualFold(known, key) })
		}
		if err := checkFiles(child, namesFiles); err != nil {
			return err
		}
	}
	return nil
}

// decodedText follows an alias or a tag such as !!binary.
func decodedText(node *yaml.Node) (text string) {
	_ = node.Decode(&text) // A list or a mapping has none.
	return text
}
