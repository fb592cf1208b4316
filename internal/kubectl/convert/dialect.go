package convert

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
)

// dialect is how a program reads its settings. They differ in what they make of a value without quotes.
type dialect int

const (
	// asFlag turns YAML 1.1 into JSON, and reads the digits of a USB ID's number as hexadecimal.
	asFlag dialect = iota
	// asConfig takes a number for the USB ID's value, so that 4292 is 10c4.
	asConfig
	asMicroShift
	asSmarter
)

var (
	knownKeys = strings.Fields(`domain devices device name groups count paths usb
		path mountPath permissions type readOnly optional limit vendor product serial`)
	// oneWord is what YAML may read as something other than text.
	oneWord = regexp.MustCompile(`^[-+.\w]{1,64}$`)
)

// decode reports false for nil, which is empty or has had its error.
func decode[T any](r *report, source *tree, as dialect) (value T, ok bool) {
	if source == nil {
		return value, false
	}
	root := speller{r, source.from, as}.spell("", source.node)
	value, warnings, err := details.DecodeNode[T](root)
	for _, warning := range warnings {
		fault := yamlnode.AsError(warning)
		r.warn(source.from.at(fault.Position), "%s", fault.Text(0))
	}
	if err != nil {
		fault := yamlnode.AsError(err)
		r.fail(source.from.at(fault.Position), "%s", fault.Text(source.from.line))
	}
	return value, err == nil
}

// speller writes settings out as their program understands them.
type speller struct {
	*report
	from origin
	dialect
}

// spell returns a copy of the value of key.
func (s speller) spell(key string, node *yaml.Node) *yaml.Node {
	copied := *yamlnode.Resolve(node)
	if copied.Kind == yaml.ScalarNode && !yamlnode.IsNull(&copied) {
		copied.Value = s.value(key, &copied)
	}
	copied.Content = slices.Clone(copied.Content)
	for i, child := range copied.Content {
		switch {
		case copied.Kind != yaml.MappingNode:
			copied.Content[i] = s.spell("", child)
		case i%2 == 0:
			copied.Content[i] = s.spell("", child)
			copied.Content[i].Value = s.key(copied.Content[i].Value)
		default:
			copied.Content[i] = s.spell(copied.Content[i-1].Value, child)
		}
	}
	return &copied
}

// key gives a key its usual case. The plugin takes any case, and to drop a "readonly" or a "Serial" would
// grant more than it did.
func (s speller) key(written string) string {
	if s.dialect == asMicroShift && written == "usbs" {
		return "usb"
	}
	if i := slices.IndexFunc(knownKeys, func(key string) bool { return strings.EqualFold(key, written) }); i >= 0 {
		return knownKeys[i]
	}
	return written
}

func (s speller) value(key string, node *yaml.Node) string {
	if strings.Contains(node.Value, "${") || strings.Contains(node.Value, "{{") {
		s.warn(s.from.at(yamlnode.At(node)), "%s is kept as it is; if Flux or Helm fills it in, write the value out", details.Quote(node.Value))
	}
	bare := node.Style == 0 && oneWord.MatchString(node.Value)
	switch key {
	case "count", "limit", "nummaxdevices":
		if number, whole := wholeNumber(node); whole {
			return strconv.Itoa(number)
		}
	case "readOnly", "optional":
		var truth bool
		if bare && node.Decode(&truth) == nil {
			return strconv.FormatBool(truth)
		}
	case "vendor", "product":
		return s.usbID(key, node, bare)
	case "name", "serial":
		if bare && s.dialect == asFlag {
			return s.differently(key, node, flagText(node.Value))
		}
	}
	return node.Value
}

func wholeNumber(node *yaml.Node) (int, bool) {
	var number float64
	whole := node.Decode(&number) == nil && number == math.Trunc(number) && math.Abs(number) <= math.MaxInt32
	return int(number), whole
}

// flagText is what a word without quotes becomes in a --device: 0030 is octal, and so the text 24.
func flagText(word string) string {
	var read struct{ Text string }
	if kubeyaml.Unmarshal([]byte("text: "+word), &read) != nil {
		return word
	}
	return read.Text
}

// usbID leaves an ID as it is written if the plugin would refuse it.
func (s speller) usbID(key string, node *yaml.Node, bare bool) string {
	digits := node.Value
	if number, whole := wholeNumber(node); whole && s.dialect == asConfig {
		digits = strconv.FormatInt(int64(number), 16)
	} else if bare && s.dialect == asFlag {
		digits = flagText(digits)
	}
	id, err := strconv.ParseUint(digits, 16, 16)
	if err != nil {
		return node.Value
	}
	read := fmt.Sprintf("%04x", id)
	if written, err := strconv.ParseUint(strings.TrimPrefix(node.Value, "0x"), 16, 16); err == nil && written == id {
		return read
	}
	return s.differently(key, node, read)
}

func (s speller) differently(key string, node *yaml.Node, read string) string {
	if read != node.Value {
		s.warn(s.from.at(yamlnode.At(node)), "%s: without quotes the plugin reads %s as %q, and so does this; if you meant %[2]q, write that", key, node.Value, read)
	}
	return read
}
