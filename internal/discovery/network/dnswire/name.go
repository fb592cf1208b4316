package dnswire

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Name is a domain name as on the wire, uncompressed and without the root: each label follows its length.
// A service instance's label may contain dots, for which golang.org/x/net/dns/dnsmessage refuses a whole message.
type Name string

// NewName joins labels of 1 to 63 bytes.
func NewName(labels ...string) Name {
	var wire []byte
	for _, label := range labels {
		wire = append(append(wire, byte(len(label))), label...)
	}
	return Name(wire)
}

// Cut returns the first label, and the rest.
func (n Name) Cut() (label string, rest Name) {
	if n == "" {
		return "", ""
	}
	end := 1 + int(n[0])
	return string(n[1:end]), n[end:]
}

// Fold lowers ASCII letters, the only ones whose case DNS ignores. Length bytes are below 'A', so they stay.
func (n Name) Fold() Name {
	folded := []byte(n)
	for i, b := range folded {
		if 'A' <= b && b <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return Name(folded)
}

// String separates the labels with dots. Dots and backslashes within one are escaped, as is what cannot be printed.
func (n Name) String() string {
	var out strings.Builder
	for n != "" {
		var label string
		for label, n = n.Cut(); label != ""; {
			r, size := utf8.DecodeRuneInString(label)
			switch {
			case r == '.' || r == '\\':
				out.WriteString(`\` + label[:1])
			case r == utf8.RuneError || !unicode.IsGraphic(r):
				size = 1
				fmt.Fprintf(&out, `\%03d`, label[0])
			default:
				out.WriteRune(r)
			}
			label = label[size:]
		}
		if n != "" {
			out.WriteByte('.')
		}
	}
	return out.String()
}
