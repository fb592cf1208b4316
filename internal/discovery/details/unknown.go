package details

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

// maxTypos is how many edits a key may be from a harmless one, and still be taken for its misspelling.
const maxTypos = 2

// unknownKey is an error unless the key is sure not to narrow a match: without it, pods would get
// devices or rights that its author meant to keep from them.
func (d *decoder) unknownKey(key *yaml.Node, parent string, known, harmless []string) error {
	subject := "unknown key " + Quote(key.Value)
	if parent != "" {
		subject += " in " + parent
	}
	advice := "the keys are " + strings.Join(known, ", ")
	nearest := Nearest(key.Value, known)
	if nearest != "" {
		advice = fmt.Sprintf("did you mean %q?", nearest)
	}
	ignorable := d.Mode == Lenient || slices.Contains(harmless, nearest) && distance(fold(key.Value), fold(nearest)) <= maxTypos
	if !ignorable {
		return yamlnode.At(key).Errorf("%s; %s", subject, advice)
	}
	d.unknown++
	if d.unknown <= maxWarnings {
		d.warnings = append(d.warnings, yamlnode.At(key).Errorf("%s is ignored; %s", subject, advice))
	}
	return nil
}
