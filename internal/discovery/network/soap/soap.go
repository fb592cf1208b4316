// Package soap reads SOAP envelopes as devices write them, which is not always well.
package soap

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
)

const (
	maxDepth    = 32
	maxElements = 4096
)

// Element is an XML element. A nil one has no children and no text.
type Element struct {
	Name       xml.Name
	children   []*Element
	text       []byte
	attributes []xml.Attr
	parent     *Element
}

// Body returns the Body of an envelope. What follows it is not read.
func Body(data []byte) (*Element, error) {
	decoder := xml.NewDecoder(bytes.NewReader(toUTF8(data)))
	decoder.Strict = false // A bare & in a camera's name is common.
	// Whatever the document declares, it is UTF-8 by now.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var current *Element
	for depth, count := 0, 0; ; {
		token, err := decoder.Token()
		if err != nil {
			return nil, errors.New("not a whole SOAP envelope") // The decoder's own error quotes the device.
		}
		switch token := token.(type) {
		case xml.StartElement:
			depth, count = depth+1, count+1
			if depth > maxDepth || count > maxElements {
				return nil, fmt.Errorf("more than %d elements, or %d levels", maxElements, maxDepth)
			}
			child := &Element{Name: token.Name, attributes: token.Attr, parent: current}
			if current != nil {
				current.children = append(current.children, child)
			} else if token.Name.Local != "Envelope" {
				return nil, errors.New("not a SOAP envelope")
			}
			current = child
		case xml.CharData:
			if current != nil {
				current.text = append(current.text, token...)
			}
		case xml.EndElement:
			depth--
			switch {
			case depth <= 0:
				return nil, errors.New("a SOAP envelope without a Body")
			case depth == 1 && current.Name.Local == "Body":
				return current, nil
			}
			current = current.parent
		}
	}
}

// All returns the children with this local name.
func (e *Element) All(local string) []*Element {
	if e == nil {
		return nil
	}
	var found []*Element
	for _, child := range e.children {
		if child.Name.Local == local {
			found = append(found, child)
		}
	}
	return found
}

// Find follows local names downwards, and takes the first of each.
func (e *Element) Find(path ...string) *Element {
	for _, local := range path {
		found := e.All(local)
		if found == nil {
			return nil
		}
		e = found[0]
	}
	return e
}

// Text returns the element's own text, without space around it.
func (e *Element) Text() string {
	if e == nil {
		return ""
	}
	return string(bytes.TrimSpace(e.text))
}

// Attribute returns the value of the element's own attribute with this local name.
func (e *Element) Attribute(local string) string {
	if e == nil {
		return ""
	}
	for _, attribute := range e.attributes {
		if attribute.Name.Local == local && attribute.Name.Space != "xmlns" {
			return attribute.Value
		}
	}
	return ""
}

// Names reads the text as a list of qualified names. An undeclared prefix gives an empty Space.
func (e *Element) Names() []xml.Name {
	var names []xml.Name
	for word := range strings.FieldsSeq(e.Text()) {
		declaration := xml.Name{Local: "xmlns"}
		if prefix, local, found := strings.Cut(word, ":"); found {
			declaration, word = xml.Name{Space: "xmlns", Local: prefix}, local
		}
		names = append(names, xml.Name{Space: e.attributeInScope(declaration), Local: word})
	}
	return names
}

func (e *Element) attributeInScope(name xml.Name) string {
	for ; e != nil; e = e.parent {
		for _, attribute := range e.attributes {
			if attribute.Name == name {
				return attribute.Value
			}
		}
	}
	return ""
}

// Escape makes s safe as XML text or as an attribute's value.
func Escape(s string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(s)) // A Builder does not fail.
	return out.String()
}

var encodingDeclaration = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([^"']*)`)

// toUTF8 keeps valid UTF-8 whatever it declares, since the declaration is often a fixed text in the firmware.
func toUTF8(data []byte) []byte {
	if utf8.Valid(data) {
		return data
	}
	if match := encodingDeclaration.FindSubmatch(data); match != nil {
		declared, err := htmlindex.Get(string(match[1]))
		name, _ := htmlindex.Name(declared)
		// The bytes are not UTF-8, and a declaration that reads as ASCII is not UTF-16. The encoding
		// called "replacement" stands for those that browsers refuse, and would erase the whole envelope.
		if err == nil && !strings.HasPrefix(name, "utf-") && name != "replacement" {
			converted, _ := declared.NewDecoder().Bytes(data) // It replaces what it cannot decode.
			return converted
		}
	}
	var converted []byte
	for len(data) > 0 {
		letter, size := utf8.DecodeRune(data)
		if letter == utf8.RuneError && size == 1 { // A stray byte is most likely Latin-1, which Windows-1252 extends.
			letter = charmap.Windows1252.DecodeByte(data[0])
		}
		converted = utf8.AppendRune(converted, letter)
		data = data[size:]
	}
	return converted
}
