package details

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

// decoder fills Go values from YAML nodes, and collects the warnings.
type decoder struct {
	mode Mode
	// subject is what messages call the whole text.
	subject  string
	lines    []string
	warnings []error
	unknown  int
}

func (d *decoder) decode(node *yaml.Node, out reflect.Value, name string) error {
	node = yamlnode.Resolve(node)
	switch kind := out.Kind(); {
	case yamlnode.IsNull(node):
		return nil
	case kind == reflect.Pointer:
		out.Set(reflect.New(out.Type().Elem()))
		return d.decode(node, out.Elem(), name)
	case kind == reflect.Slice:
		return d.list(node, out, name)
	case kind == reflect.Map:
		return d.mapping(node, out, name)
	case kind == reflect.Struct && out.Type() != reflect.TypeFor[Text]():
		return d.structure(node, out, name)
	case node.Kind == yaml.MappingNode:
		return yamlnode.At(node).Errorf(
			`%s must be a single value, not a mapping; put text that has ": " or starts with { in single quotes`, name)
	case node.Kind == yaml.SequenceNode:
		return yamlnode.At(node).Errorf("%s must be a single value, not a list; put text that starts with [ in single quotes", name)
	}
	return d.scalar(node, out, name)
}

func (d *decoder) list(node *yaml.Node, out reflect.Value, name string) error {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		if node.Kind == yaml.ScalarNode && node.Style == 0 && strings.HasPrefix(node.Value, "-") {
			return yamlnode.At(node).Errorf("%s must be a list; put a space after each -", name)
		}
		items = []*yaml.Node{node}
	}
	out.Set(reflect.MakeSlice(out.Type(), 0, len(items)))
	for _, item := range items {
		if yamlnode.IsNull(yamlnode.Resolve(item)) {
			continue
		}
		index := out.Len()
		out.SetLen(index + 1)
		if err := d.decode(item, out.Index(index), fmt.Sprintf("%s[%d]", name, index)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) mapping(node *yaml.Node, out reflect.Value, name string) error {
	entries, err := d.pairs(node, name)
	if err != nil {
		return err
	}
	out.Set(reflect.MakeMap(out.Type()))
	for _, entry := range entries {
		if yamlnode.IsNull(entry.Value) {
			continue
		}
		value := reflect.New(out.Type().Elem()).Elem()
		if err := d.decode(entry.Value, value, name+"["+Quote(entry.Key.Value)+"]"); err != nil {
			return err
		}
		out.SetMapIndex(reflect.ValueOf(entry.Key.Value).Convert(out.Type().Key()), value)
	}
	return nil
}

func (d *decoder) structure(node *yaml.Node, out reflect.Value, name string) error {
	var keys, harmless, withCommas []string
	var fields []reflect.Value
	var short reflect.Value
	for field, value := range out.Fields() {
		key, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if key != "" && key != "-" {
			keys, fields = append(keys, key), append(fields, value)
		} else if field.Type == reflect.TypeFor[Position]() && field.IsExported() {
			value.Set(reflect.ValueOf(yamlnode.At(node)))
		}
		switch option {
		case "short":
			short = value
		case "harmless":
			harmless = append(harmless, key)
		case "commas":
			withCommas = append(withCommas, key)
		}
	}
	if short.IsValid() && node.Kind == yaml.ScalarNode {
		return d.decode(node, short, name)
	}
	entries, err := d.pairs(node, name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		index := slices.Index(keys, entry.Key.Value)
		if index < 0 {
			if err := d.unknownKey(entry.Key, name, keys, harmless); err != nil {
				return err
			}
			continue
		}
		path := strings.TrimPrefix(name+"."+keys[index], ".")
		if d.mode == Strict && slices.Contains(withCommas, keys[index]) {
			if err := checkCommas(entry.Value, path); err != nil {
				return err
			}
		}
		if err := d.decode(entry.Value, fields[index], path); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) pairs(node *yaml.Node, name string) ([]yamlnode.Pair, error) {
	pairs, err := yamlnode.Pairs(node, cmp.Or(name, d.subject))
	if repeated, ok := errors.AsType[*yamlnode.RepeatedKeyError](err); ok {
		message := "key " + Quote(repeated.Second.Value) + " is already set on line"
		return nil, &Error{Position: yamlnode.At(repeated.Second), Message: message, OtherLine: repeated.First.Line}
	}
	return pairs, err
}

// checkCommas refuses a list in [ ] whose commas may have been meant as part of one item.
func checkCommas(node *yaml.Node, name string) error {
	if node.Kind != yaml.SequenceNode || node.Style&yaml.FlowStyle == 0 {
		return nil
	}
	unquoted := func(item *yaml.Node) bool { return item.Kind == yaml.ScalarNode && item.Style == 0 }
	for i := 1; i < len(node.Content); i++ {
		if unquoted(node.Content[i-1]) && unquoted(node.Content[i]) {
			return yamlnode.At(node.Content[i]).Errorf(
				"%s: within [ ] a comma starts a new item, so %s would match by itself; put each whole item in single quotes",
				name, Quote(node.Content[i].Value))
		}
	}
	return nil
}

func (d *decoder) scalar(node *yaml.Node, out reflect.Value, name string) error {
	// The library would drop the first word of an unquoted "!abc def".
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		return yamlnode.At(node).Errorf("%s has the YAML tag %s; put text that starts with ! in single quotes", name, Quote(node.Tag))
	}
	word := strings.TrimSpace(node.Value)
	refuse := func(want string) error {
		return yamlnode.At(node).Errorf("%s is %s; it must be %s", name, Quote(node.Value), want)
	}
	switch {
	case out.Type() == reflect.TypeFor[Text]():
		out.Set(reflect.ValueOf(Text{Position: yamlnode.At(node), Value: node.Value, start: d.start(node)}))
	case out.Kind() == reflect.String:
		out.SetString(node.Value)
	case word == "":
	case out.Kind() == reflect.Bool:
		switch strings.ToLower(word) {
		case "true", "yes", "on":
			out.SetBool(true)
		case "false", "no", "off":
		default:
			return refuse("true or false")
		}
	case out.CanInt():
		number, err := strconv.ParseInt(word, 10, out.Type().Bits())
		if err != nil {
			return refuse(fmt.Sprintf("a whole number that fits in %d bits", out.Type().Bits()))
		}
		out.SetInt(number)
	default:
		return yamlnode.At(node).Errorf("%s cannot be read into a %s", name, out.Type())
	}
	return nil
}

// start returns the column at which a scalar's text starts, or 0 if its line does not have it letter for letter.
func (d *decoder) start(node *yaml.Node) int {
	const longestLine = 8 << 10 // Keeps the work linear when everything is on one line.
	if node.Line < 1 || node.Line > len(d.lines) || len(d.lines[node.Line-1]) > longestLine {
		return 0
	}
	column := node.Column
	if node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		column++
	}
	line, seen := d.lines[node.Line-1], 0
	for offset := range line {
		seen++
		if seen == column && strings.HasPrefix(line[offset:], node.Value) {
			return column
		}
	}
	return 0
}
