package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// scanner is a JSON decoder that knows the lines of what it reads.
type scanner struct {
	*json.Decoder
	text string
	// offset is in text, and lies on this line of the file.
	offset, line int
}

func (p piece) scanner() *scanner {
	s := &scanner{Decoder: json.NewDecoder(strings.NewReader(p.text)), text: p.text, line: p.line}
	s.UseNumber()
	return s
}

// advance moves to the start of the next token.
func (s *scanner) advance() {
	next := len(s.text) - len(strings.TrimLeft(s.text[s.InputOffset():], " \t\n,:"))
	s.line += strings.Count(s.text[s.offset:next], "\n")
	s.offset = next
}

// skipped is a value that is checked, and not kept.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// value returns the text of the next value.
func (s *scanner) value() (piece, error) {
	s.advance()
	if err := s.Decode(&skipped{}); err != nil {
		return piece{}, err
	}
	return piece{text: s.text[s.offset:s.InputOffset()], line: s.line, json: true}, nil
}

// readJSON reads values in a row, and returns what is left for YAML. As in kubectl, YAML may follow one
// value, or be a flow mapping that only starts like JSON.
func (r *reader) readJSON(file piece) (rest piece) {
	s := file.scanner()
	for count := 0; !r.stopped; count++ {
		value, err := s.value()
		rest = piece{text: s.text[s.offset:], line: s.line}
		switch {
		case errors.Is(err, io.EOF):
			return piece{}
		case err == nil:
			r.readPiece(value, "")
		case count < 2 && !rest.isBrokenJSON():
			return rest
		default:
			r.fail(rest.explainJSON())
			return piece{}
		}
	}
	return piece{}
}

// isBrokenJSON is true of what starts as JSON, and is not YAML either. JSON's own message then says more.
func (p piece) isBrokenJSON() bool {
	for first := range p.parts() {
		inside, braced := strings.CutPrefix(first.text, "{")
		if !braced || !strings.HasPrefix(strings.TrimSpace(inside), `"`) {
			return false
		}
		if large, _ := first.tooLarge(); large {
			return true
		}
		for _, fault := range first.roots() {
			if fault != nil {
				return true
			}
		}
		break
	}
	return false
}

func (p piece) explainJSON() (line int, message string) {
	offset := len(strings.TrimSpace(p.text))
	err := json.Unmarshal([]byte(p.text), &skipped{})
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = min(offset, max(int(syntax.Offset)-1, 0))
	}
	return p.line + strings.Count(p.text[:offset], "\n"), fmt.Sprint("not valid JSON: ", err)
}

// jsonRoot is for a piece that value has checked, in which no token can fail.
func (p piece) jsonRoot() *yaml.Node { return p.scanner().node() }

func (s *scanner) node() *yaml.Node {
	s.advance()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: s.line}
	token, _ := s.Token()
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for s.More() {
			node.Content = append(node.Content, s.node())
		}
		_, _ = s.Token()
	case string:
		node.Tag, node.Style, node.Value = "!!str", yaml.DoubleQuotedStyle, token
	case nil:
		node.Value = "null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node
}

// splitJSONList too is for a piece that has been checked.
func (p piece) splitJSONList() (l list) {
	s := p.scanner()
	if opening, _ := s.Token(); opening != json.Delim('{') {
		return l
	}
	for s.More() {
		key, _ := s.Token()
		s.advance()
		if key != "items" || s.text[s.offset] != '[' {
			if value, _ := s.value(); key == "kind" {
				l.kind = strings.Trim(value.text, `"`)
			}
			continue
		}
		_, _ = s.Token()
		for s.More() {
			item, _ := s.value()
			item.item = true
			l.add(item)
		}
		_, _ = s.Token()
	}
	return l
}
