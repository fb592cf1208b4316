package manifest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/api/types"
	kubeyaml "sigs.k8s.io/yaml"
)

// askForOrigins leaves a kustomization that it cannot read for kustomize to refuse.
func askForOrigins(content []byte) []byte {
	var k types.Kustomization
	if k.Unmarshal(content) != nil || slices.Contains(k.BuildMetadata, types.OriginAnnotations) {
		return content
	}
	k.BuildMetadata = append(k.BuildMetadata, types.OriginAnnotations)
	if edited, err := kubeyaml.Marshal(k); err == nil {
		return edited
	}
	return content
}

// sources leads from built objects back to where they are written.
type sources struct {
	kustomization string
	byFile        map[string][]*Document
}

func (s sources) document(object *resource.Resource) (*Document, *Problem) {
	origin, _ := object.GetOrigin() // Without one, the object is the kustomization's own.
	content, err := object.MarshalJSON()
	if err != nil {
		return nil, &Problem{File: s.kustomization, Message: fmt.Sprintf("%s %s cannot be built: %v", object.GetKind(), object.GetName(), err)}
	}
	built := &Document{File: s.kustomization, Root: piece{text: string(content)}.jsonRoot()}
	if origin == nil || origin.Path == "" {
		return built, nil
	}
	built.File = filepath.Join(filepath.Dir(s.kustomization), origin.Path)
	if written := s.find(built); written != nil {
		built.source = written.source
		takeLines(built.Root, written.Root, written.Root.Line)
	}
	return built, nil
}

// find allows for a prefix and a suffix in the name.
func (s sources) find(built *Document) (found *Document) {
	if s.byFile[built.File] == nil {
		for d := range readFile(built.File) {
			if d != nil {
				s.byFile[built.File] = append(s.byFile[built.File], d)
			}
		}
	}
	longest, name := -1, Text(built.Root, "metadata", "name")
	for _, d := range s.byFile[built.File] {
		if written := Text(d.Root, "metadata", "name"); d.Kind() == built.Kind() && strings.Contains(name, written) && len(written) > longest {
			found, longest = d, len(written)
		}
	}
	return found
}

// takeLines gives each node the line of its like in written. What a patch added gets that of its parent.
func takeLines(built, written *yaml.Node, line int) {
	if written != nil {
		line = written.Line
		if written.Style == yaml.LiteralStyle && written.Value == built.Value {
			built.Style = yaml.LiteralStyle
		}
	}
	built.Line = line
	if built.Kind == yaml.SequenceNode {
		items := Items(written)
		items = append(items, make([]*yaml.Node, len(built.Content))...)
		for i, item := range built.Content {
			takeLines(item, items[i], line)
		}
		return
	}
	keys, values := map[string]*yaml.Node{}, map[string]*yaml.Node{}
	for _, pair := range Pairs(written) {
		keys[pair.Key.Value], values[pair.Key.Value] = pair.Key, pair.Value
	}
	for _, pair := range Pairs(built) {
		takeLines(pair.Key, keys[pair.Key.Value], line)
		takeLines(pair.Value, values[pair.Key.Value], line)
	}
}
