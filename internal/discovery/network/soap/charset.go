package soap

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

var encodingDeclaration = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([^"']*)`)

// toUTF8 believes the bytes before the declaration, which is often a fixed text in the firmware.
func toUTF8(data []byte) []byte {
	if utf8.Valid(data) {
		return data
	}
	declared := declaredCharset(data)
	converted := make([]byte, 0, len(data))
	for len(data) > 0 {
		letter, size := utf8.DecodeRune(data)
		switch {
		case declared != nil:
			letter, size = declared.DecodeByte(data[0]), 1
		case letter == utf8.RuneError && size == 1: // A stray byte is most likely Latin-1, which this extends.
			letter = charmap.Windows1252.DecodeByte(data[0])
		}
		converted = utf8.AppendRune(converted, letter)
		data = data[size:]
	}
	return converted
}

// declaredCharset knows only the charsets of one byte a letter. The others' tables are too large for the agent.
func declaredCharset(data []byte) *charmap.Charmap {
	match := encodingDeclaration.FindSubmatch(data)
	if match == nil {
		return nil
	}
	bare := strings.NewReplacer(" ", "", "-", "", "_", "").Replace
	name := bare(string(match[1]))
	for _, encoding := range charmap.All {
		if charset, ok := encoding.(*charmap.Charmap); ok && strings.EqualFold(bare(charset.String()), name) {
			return charset
		}
	}
	return nil
}
