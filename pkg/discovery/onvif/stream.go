package onvif

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
)

// minTellingPassword is the length from which a password in a URL is no coincidence.
const minTellingPassword = 4

const loginKey = `(?i:user|username|usr|account|login|loginuse|loginpas|pass|passwd|password|pwd|auth)=`

var (
	loginParameter = regexp.MustCompile(`^` + loginKey)
	// In a path, parameters are also joined by _, as in /user=admin_password=x_channel=1.
	pathParameter = regexp.MustCompile(`[/&;_][A-Za-z]+=`)
)

// stream is an RTSP URL without a login, and without a host: that is always the camera. The zero value is none.
type stream struct{ scheme, port, path string }

func parseStream(uri string, with login) (stream, error) {
	parsed, err := url.Parse(uri)
	if err != nil || len(uri) > maxXAddrBytes || parsed.Host == "" || parsed.Scheme != "rtsp" && parsed.Scheme != "rtsps" {
		return stream{}, fmt.Errorf("it gave no RTSP URL of at most %d bytes", maxXAddrBytes)
	}
	path := pathWithoutLogin(parsed.EscapedPath())
	if query := queryWithoutLogin(parsed.RawQuery); query != "" {
		path += "?" + query
	}
	// An @ here ends a password whose /, ? or # the camera did not escape.
	if strings.Contains(path+parsed.Fragment, "@") || with.showsIn(path) {
		return stream{}, errors.New("it gave a URL from which the login cannot be removed")
	}
	return stream{scheme: parsed.Scheme, port: parsed.Port(), path: path}, nil
}

func (l login) showsIn(path string) bool {
	decoded, _ := url.PathUnescape(path)
	return len(l.password) >= minTellingPassword && (strings.Contains(path, l.password) || strings.Contains(decoded, l.password))
}

func queryWithoutLogin(query string) string {
	var kept []string
	for parameter := range strings.SplitSeq(query, "&") {
		if !loginParameter.MatchString(parameter) {
			kept = append(kept, strings.ReplaceAll(parameter, " ", "%20"))
		}
	}
	return strings.Join(kept, "&")
}

// pathWithoutLogin takes a value to end at the next parameter or /.
func pathWithoutLogin(path string) string {
	starts := pathParameter.FindAllStringIndex(path, -1)
	for i := len(starts) - 1; i >= 0; i-- {
		start := starts[i][0]
		if !loginParameter.MatchString(path[start+1:]) {
			continue
		}
		rest := path[start+1:]
		end := strings.IndexByte(rest+"/", '/')
		if next := pathParameter.FindStringIndex(rest); next != nil {
			end = min(end, next[0])
		}
		if end == len(rest) {
			path = path[:start]
		} else if rest[end] == '/' {
			path = path[:start] + rest[end:]
		} else {
			path = path[:start+1] + rest[end+1:]
		}
	}
	return path
}

// addStreams gives each URL whole, and without its scheme, so that a login can be put in front.
func addStreams(properties map[string]string, streams []stream, host netip.Addr) {
	for i, s := range streams {
		if s == (stream{}) {
			continue
		}
		prefix := "ONVIF_DEVICE_STREAM"
		if i > 0 {
			prefix += fmt.Sprint("_", i+1)
		}
		target := joinHost(host.String(), s.port) + s.path
		properties[prefix+"_URL"], properties[prefix+"_TARGET"] = s.scheme+"://"+target, target
	}
}
