package soap

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/charmap"
)

var encodingDeclaration = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([^"']*)`)

// toUTF8 keeps valid UTF-8 whatever it declares, since the declaration is often a fixed text in the firmware.
func toUTF8(data []byte) []byte {
	if utf8.Valid(data) {
		return data
	}
	if match := encodingDeclaration.FindSubmatch(data); match != nil {
		// The bytes are not UTF-8, and a declaration that reads as ASCII is not UTF-16.
		if declared, name := charset.Lookup(string(match[1])); declared != nil && !strings.HasPrefix(name, "utf-") {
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
