// Package manifest reads files and directories as kubectl does, for validate, try and convert. It gives
// YAML nodes where kubectl's own decoder gives maps, so that each problem can have its line.
package manifest

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

// Document is one object, or whatever else a file holds in its place. A List comes as its items.
type Document struct {
	File string
	// Root has the lines of the file. It is within the limits, so it is safe to follow its aliases.
	Root *yaml.Node
	// ListedKind is the kind that a typed list, such as a ConfigurationList, gives to its items.
	ListedKind string

	source piece
}

// Kind is empty for what is no Kubernetes object.
func (d *Document) Kind() string { return cmp.Or(Text(d.Root, "kind"), d.ListedKind) }

// PodSpec is nil for anything but one of Kubernetes' own workloads.
func (d *Document) PodSpec() *yaml.Node {
	switch d.Kind() {
	case "Pod":
		return Get(d.Root, "spec")
	case "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job":
		return Get(d.Root, "spec", "template", "spec")
	case "CronJob":
		return Get(d.Root, "spec", "jobTemplate", "spec", "template", "spec")
	}
	return nil
}

// Line returns the text of one of the document's lines.
func (d *Document) Line(number int) string {
	for at, line := range d.source.lines() {
		if at == number {
			return line
		}
	}
	return ""
}

// Documents yields either a document or a problem. One that cannot be read hides no other.
type Documents = iter.Seq2[*Document, *Problem]

// Read takes YAML documents, or JSON values in a row.
func Read(name string, source io.Reader) Documents {
	return func(yield func(*Document, *Problem) bool) {
		r := reader{file: name, yield: yield}
		content, err := load(source)
		if err != nil {
			r.fail(0, err.Error())
			return
		}
		r.read(piece{text: content, line: 1})
	}
}

// load returns a file as clean UTF-8, whichever encoding its byte order mark names.
func load(source io.Reader) (string, error) {
	var content strings.Builder
	limited := &io.LimitedReader{R: source, N: MaxFileBytes + 1}
	_, err := io.Copy(&content, transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	if limited.N == 0 {
		return "", fmt.Errorf("the file is larger than %d MiB; split it", MaxFileBytes>>20)
	}
	return yamlnode.Clean(content.String()), err
}

// reader is one pass over a file.
type reader struct {
	file    string
	yield   func(*Document, *Problem) bool
	objects int
	left    allowance
	stopped bool
	// refusal says which limit the file is over, if any.
	refusal string
}

func (r *reader) send(d *Document, p *Problem) {
	if !r.stopped {
		r.stopped = !r.yield(d, p)
	}
}

func (r *reader) fail(line int, message string) {
	r.send(nil, &Problem{File: r.file, Line: line, Message: message})
}

// refuse leaves the rest of the file unread.
func (r *reader) refuse(line int, format string, args ...any) {
	r.refusal = fmt.Sprintf(format, args...)
	r.fail(line, r.refusal)
	r.stopped = true
}

func (r *reader) read(file piece) {
	r.left = allowanceFor(file.text)
	// As in kubectl, only the start of a file can make it JSON.
	if kubeyaml.IsJSONBuffer([]byte(file.text[:min(len(file.text), sniffBytes)])) {
		file = r.readJSON(file)
	}
	for part := range file.parts() {
		if r.stopped {
			return
		}
		if !part.onlyDirectives() {
			r.readPiece(part, "")
		}
	}
}

// readPiece parses a piece whole if that is cheap, and a large List item by item.
func (r *reader) readPiece(p piece, listedKind string) {
	large, fault := p.tooLarge()
	if !large {
		r.parse(p, listedKind)
		return
	}
	list := p.splitList()
	switch {
	case p.isSequence():
		r.refuse(p.line, "this is no Kubernetes object, but a bare list that is too long to read: the limit is %d values", maxValues)
	case list.count > maxObjects:
		r.refuse(p.line, "the list has %d items; the limit is %d", list.count, maxObjects)
	case list.count > 0 && strings.HasSuffix(list.kind, "List") && !p.item:
	case fault != nil:
		r.count(p)
		line, message := p.explain(fault)
		r.fail(line, fmt.Sprintf("%s; or else the document has more than %d values", message, maxValues))
		return
	default:
		r.refuse(p.line, "the document is too large: it has more than %d values, going by its punctuation and length", maxValues)
	}
	for _, item := range list.items {
		if r.stopped {
			return
		}
		r.readPiece(item, strings.TrimSuffix(list.kind, "List"))
	}
}

func (r *reader) parse(p piece, listedKind string) {
	before := r.objects
	for root, fault := range p.roots() {
		if fault != nil {
			r.count(p)
			r.fail(p.explain(fault))
			return
		}
		if err := r.left.check(root); err != nil {
			r.refuse(root.Line, "%v", err)
			return
		}
		r.unpack(&Document{File: r.file, Root: root, ListedKind: listedKind, source: p})
	}
	if r.objects == before { // A null costs as much to parse as an object.
		r.count(p)
	}
}

func (r *reader) count(p piece) {
	r.objects++
	if r.objects > maxObjects {
		r.refuse(p.line, "the file has more than %d objects; split it", maxObjects)
	}
}

func (r *reader) unpack(d *Document) {
	r.count(d.source)
	if r.stopped || yamlnode.IsNull(d.Root) {
		return
	}
	if d.Root.Kind == yaml.MappingNode {
		if _, err := yamlnode.Pairs(d.Root, "an object"); err != nil {
			r.send(nil, new(d.Explain(err)))
			return
		}
	}
	kind, isList := strings.CutSuffix(d.Kind(), "List")
	switch items := Get(d.Root, "items"); {
	case !isList || items == nil:
		r.send(d, nil)
	case items.Kind != yaml.SequenceNode && !yamlnode.IsNull(items):
		r.fail(items.Line, "items must be a list")
	default:
		for _, item := range items.Content {
			r.unpack(&Document{File: d.File, Root: yamlnode.Resolve(item), ListedKind: kind, source: d.source})
		}
	}
}

// Get follows keys through mappings, and is nil if one is missing.
func Get(node *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		pairs := Pairs(node)
		node = nil
		for _, pair := range pairs {
			if pair.Key.Value == key {
				node = pair.Value
			}
		}
	}
	return node
}

// Pairs is empty for anything but a valid mapping.
func Pairs(node *yaml.Node) []yamlnode.Pair {
	if node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	pairs, _ := yamlnode.Pairs(node, "") // It is for whoever decodes the mapping to say what is wrong.
	return pairs
}

// Items returns the list that keys lead to.
func Items(node *yaml.Node, keys ...string) (items []*yaml.Node) {
	if list := Get(node, keys...); list != nil && list.Kind == yaml.SequenceNode {
		for _, item := range list.Content {
			items = append(items, yamlnode.Resolve(item))
		}
	}
	return items
}

// Text is empty for a value that is missing, null, a mapping or a list.
func Text(node *yaml.Node, keys ...string) string {
	value := Get(node, keys...)
	if value == nil || yamlnode.IsNull(value) {
		return ""
	}
	return value.Value
}
