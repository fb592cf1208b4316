package text

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCutFallsBetweenCharacters(t *testing.T) {
	const source = "aé€𝄞\xff€éa"
	for limit := range 2 * len(source) {
		got := Cut(source, limit)
		whole := strings.ToValidUTF8(source, "\uFFFD")
		if len(got) > limit || !utf8.ValidString(got) || !strings.HasPrefix(whole, strings.TrimSuffix(got, ellipsis)) || limit >= len(whole) && got != whole {
			t.Errorf("cut to %d, it is %q", limit, got)
		}
	}
}

func TestPrintableSpellsOutControls(t *testing.T) {
	if got, want := Printable("it's é\x1b[2J\n\u009b\u202e"), `it's é\x1b[2J\n\u009b\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
