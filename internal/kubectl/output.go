package kubectl

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/migrate"
	"github.com/petiole/petiole/internal/kubectl/try"
)

const (
	formatText = "text"
	formatWide = "wide"
	formatJSON = "json"
	formatYAML = "yaml"
)

// format is the flag --output.
type format struct {
	chosen  string
	choices []string
}

func (f *format) addFlag(command *cobra.Command, beyondText ...string) {
	f.chosen, f.choices = formatText, append([]string{formatText}, beyondText...)
	command.Flags().VarP(f, "output", "o", "one of "+strings.Join(f.choices, ", "))
	completeFlag(command, "output", cobra.FixedCompletions(f.choices, cobra.ShellCompDirectiveNoFileComp))
}

func (f *format) String() string { return f.chosen }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if !slices.Contains(f.choices, value) {
		return fmt.Errorf("it must be one of %s", strings.Join(f.choices, ", "))
	}
	f.chosen = value
	return nil
}

func (f *format) isWide() bool { return f.chosen == formatWide }
func (f *format) isData() bool { return f.chosen == formatJSON || f.chosen == formatYAML }

// result lists all that the commands print as data. Scripts depend on these JSON forms.
type result interface {
	deviceList | doctorOutput | diagnose.Diagnosis | diagnose.Overview | try.View | migrate.Report | scanOutput
}

// writeData prints a value's JSON form, as JSON or as YAML. In a stream, that is one line or one document.
func writeData[T result](out io.Writer, f format, value T, stream bool) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if !stream {
		encoder.SetIndent("", "  ")
	}
	if err := encoder.Encode(value); err != nil {
		return err
	}
	document := encoded.String()
	if f.chosen == formatYAML {
		var err error
		document, err = toYAML(document)
		if err != nil {
			return err
		}
		if stream {
			document = "---\n" + document
		}
	}
	// Both encoders let through some controls above ASCII's, which terminals obey. They are only ever within double quotes.
	var safe strings.Builder
	for _, r := range document {
		switch first, second := utf16.EncodeRune(r); {
		case r == '\n' || unicode.IsGraphic(r):
			safe.WriteRune(r)
		case first == unicode.ReplacementChar:
			fmt.Fprintf(&safe, `\u%04x`, r)
		case f.chosen == formatYAML:
			fmt.Fprintf(&safe, `\U%08x`, r)
		default:
			fmt.Fprintf(&safe, `\u%04x\u%04x`, first, second)
		}
	}
	_, err := io.WriteString(out, safe.String())
	return err
}

// toYAML puts every string that has a control character in double quotes, where writeData can escape it.
// JSONToYAML of sigs.k8s.io/yaml leaves some unquoted, such as U+202E, and also folds long lines.
func toYAML(document string) (string, error) {
	var value any
	if err := kubejson.Unmarshal([]byte(document), &value); err != nil {
		return "", err
	}
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(yamlNode(value)); err != nil {
		return "", err
	}
	err := encoder.Close()
	return out.String(), err
}

func yamlNode(value any) *yaml.Node {
	node := &yaml.Node{}
	switch value := value.(type) {
	case map[string]any:
		node.Kind = yaml.MappingNode
		for _, key := range slices.Sorted(maps.Keys(value)) {
			node.Content = append(node.Content, yamlNode(key), yamlNode(value[key]))
		}
	case []any:
		node.Kind = yaml.SequenceNode
		for _, item := range value {
			node.Content = append(node.Content, yamlNode(item))
		}
	case string:
		if value != text.Printable(value) || value == "<<" || node.Encode(value) != nil {
			node = &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
		}
	default:
		_ = node.Encode(value) // Numbers, booleans and null always encode.
	}
	return node
}

// table prints rows in columns. Columns only grow, so that rows which come later line up.
type table struct {
	out    io.Writer
	widths []int
}

func (t *table) print(rows ...[]string) {
	for _, row := range rows {
		for i := range row {
			row[i] = text.Printable(row[i])
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s   ", t.widths[i], cell)
		}
		say(t.out, "%s", strings.TrimRight(line.String(), " "))
	}
}

func sayUnread(out io.Writer, unread []string) {
	if len(unread) > 0 {
		say(out, "Could not read: %s.", strings.Join(unread, ", "))
	}
}
