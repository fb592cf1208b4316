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
	ignorable := d.mode == Lenient || slices.Contains(harmless, nearest) && distance(fold(key.Value), fold(nearest)) <= maxTypos
	if !ignorable {
		return yamlnode.At(key).Errorf("%s; %s", subject, advice)
	}
	d.unknown++
	if d.unknown <= maxWarnings {
		d.warnings = append(d.warnings, yamlnode.At(key).Errorf("%s is ignored; %s", subject, advice))
	}
	return nil
}

// Nearest returns the choice that word most likely misspells, or "" if none is near.
func Nearest(word string, choices []string) string {
	const longestWord = 64
	if len(word) > longestWord {
		return ""
	}
	word = fold(word)
	nearest, least := "", longestWord
	for _, choice := range choices {
		folded := fold(choice)
		edits := distance(word, folded)
		abbreviated := min(len(word), len(folded)) >= 3 && (strings.Contains(folded, word) || strings.Contains(word, folded))
		if edits < least && (abbreviated || edits <= (len(folded)+2)/3) {
			nearest, least = choice, edits
		}
	}
	return nearest
}

func fold(word string) string {
	return strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "").Replace(word))
}

// distance is Levenshtein's.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
