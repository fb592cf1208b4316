package onvif

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
)

const maxScopeValueBytes = 256

// scopeStart matches a URI's scheme, as in onvif:// or odm:name.
var scopeStart = regexp.MustCompile(`^[a-z][a-z0-9+.-]*:.|://`)

// attributes come from the camera's public announcement alone, so they do not depend on a login.
func (c choice) attributes() map[string]string {
	scopes := splitScopes(c.scopes)
	return map[string]string{
		"name":     scopeValue(scopes, "name"),
		"location": scopeValue(scopes, "location"),
		"hardware": scopeValue(scopes, "hardware"),
		"address":  c.host.String(),
	}
}

// splitScopes keeps a scope whole that has a raw space, as in location/Hong Kong.
func splitScopes(list string) []string {
	var scopes []string
	for word := range strings.FieldsSeq(list) {
		if len(scopes) == 0 || scopeStart.MatchString(word) {
			scopes = append(scopes, word)
		} else {
			scopes[len(scopes)-1] += " " + word
		}
	}
	return scopes
}

// scopeValue returns what follows a category. Of several it takes the one with the fewest parts, so that an owner's
// location/hall wins over a maker's location/country/china. The order of the scopes does not matter.
func scopeValue(scopes []string, category string) string {
	prefix := scopePrefix + category + "/"
	var values []string
	for _, scope := range scopes {
		if len(scope) < len(prefix) || !strings.EqualFold(scope[:len(prefix)], prefix) {
			continue
		}
		if value := strings.Trim(scope[len(prefix):], "/"); value != "" {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return ""
	}
	best := slices.MinFunc(values, func(a, b string) int {
		return cmp.Or(cmp.Compare(strings.Count(a, "/"), strings.Count(b, "/")), strings.Compare(a, b))
	})
	decoded, err := url.PathUnescape(best)
	if err != nil { // Some cameras do not escape a %.
		decoded = best
	}
	return text.Cut(text.Printable(decoded), maxScopeValueBytes)
}
