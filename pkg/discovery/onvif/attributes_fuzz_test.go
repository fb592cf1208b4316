package onvif

import (
	"net/url"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func isShowable(value string) bool {
	hidden := func(r rune) bool { return !unicode.IsGraphic(r) }
	return len(value) <= maxScopeValueBytes && utf8.ValidString(value) && !strings.ContainsFunc(value, hidden)
}

func FuzzScopes(f *testing.F) {
	f.Add(scopePrefix+"name/Hong Kong "+scopePrefix+"name/a/b", "Büro 100%")
	f.Add(strings.ToUpper(scopePrefix)+"NAME/%1b%ff odm:name", "a/b")
	f.Fuzz(func(t *testing.T, list, name string) {
		if value := scopeValue(splitScopes(list), "name"); !isShowable(value) {
			t.Errorf("%q gives %q", list, value)
		}
		if name == "" || !isShowable(name) {
			return
		}
		own, makers := scopePrefix+"name/"+url.PathEscape(name), scopePrefix+"name/maker/model"
		for _, list := range []string{own + " " + makers, makers + "\n" + own} {
			if value := scopeValue(splitScopes(list), "name"); value != name {
				t.Errorf("%q gives %q", list, value)
			}
		}
	})
}
