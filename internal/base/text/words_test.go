package text

import (
	"strings"
	"testing"
)

func TestWords(t *testing.T) {
	for _, test := range []struct{ got, want string }{
		{Count(0, "slot"), "0 slots"},
		{Count(1, "slot"), "1 slot"},
		{Some(Split(" c,a ,, b")), "a, b, c"},
		{Some(Split("e d c b a")), "a, b, c and 2 more"},
		{Some(Split(",")), ""},
		{strings.Join(First(Split("b a"), 2), "|"), "b|a"},
		{strings.Join(First(Split("d c b a"), 2), "|"), "d|c|and 2 more"},
	} {
		if test.got != test.want {
			t.Errorf("got %q, want %q", test.got, test.want)
		}
	}
}
