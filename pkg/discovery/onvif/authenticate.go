package onvif

import (
	"cmp"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/network/soap"
)

const securitySpaces = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-"

// usernameToken returns a WS-Security header, dated by the camera's clock.
func usernameToken(with login, now time.Time) string {
	nonce := make([]byte, 16)
	_, _ = rand.Read(nonce) // It never fails.
	created := now.UTC().Format(time.RFC3339)
	digest := sha1.Sum(slices.Concat(nonce, []byte(created), []byte(with.password)))
	return `<Security xmlns="` + securitySpaces + `wssecurity-secext-1.0.xsd"><UsernameToken>` +
		`<Username>` + soap.Escape(with.username) + `</Username>` +
		`<Password Type="` + securitySpaces + `username-token-profile-1.0#PasswordDigest">` +
		base64.StdEncoding.EncodeToString(digest[:]) + `</Password>` +
		`<Nonce EncodingType="` + securitySpaces + `soap-message-security-1.0#Base64Binary">` +
		base64.StdEncoding.EncodeToString(nonce) + `</Nonce>` +
		`<Created xmlns="` + securitySpaces + `wssecurity-utility-1.0.xsd">` + created + `</Created>` +
		`</UsernameToken></Security>`
}

// challenge has the parameters of an HTTP Digest challenge (RFC 7616), by their names in lower case.
type challenge map[string]string

// digestChallenge returns the first challenge that we can answer, or nil. Basic would give the password away.
func digestChallenge(header http.Header) challenge {
	var offered []challenge
	for _, line := range header.Values("WWW-Authenticate") {
		var current challenge
		for line = strings.TrimLeft(line, ", \t"); line != ""; line = strings.TrimLeft(line, ", \t") {
			end := strings.IndexAny(line+" ", "=, \t")
			word := strings.ToLower(line[:end])
			rest, isParameter := strings.CutPrefix(strings.TrimLeft(line[end:], " \t"), "=")
			line = rest
			if !isParameter {
				current = challenge{}
				if word == "digest" {
					offered = append(offered, current)
				}
				continue
			}
			var value string
			value, line = cutValue(strings.TrimLeft(line, " \t"))
			if current != nil {
				current[word] = value
			}
		}
	}
	for _, c := range offered {
		if c["nonce"] != "" && c.hash("") != "" && (c["qop"] == "" || slices.Contains(text.Split(c["qop"]), "auth")) {
			return c
		}
	}
	return nil
}

// cutValue takes a token or a quoted string off the front of s.
func cutValue(s string) (value, rest string) {
	if !strings.HasPrefix(s, `"`) {
		end := strings.IndexAny(s+" ", ", \t")
		return s[:end], s[end:]
	}
	var out []byte
	for i := 1; i < len(s); i++ {
		if s[i] == '"' {
			return string(out), s[i+1:]
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		out = append(out, s[i])
	}
	return string(out), ""
}

// hash is empty for an unknown algorithm.
func (c challenge) hash(parts ...string) string {
	data := []byte(strings.Join(parts, ":"))
	switch strings.TrimSuffix(strings.ToUpper(c["algorithm"]), "-SESS") {
	case "", "MD5":
		return fmt.Sprintf("%x", md5.Sum(data))
	case "SHA-256":
		return fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return ""
}

// answer returns the Authorization header for a POST to target.
func (c challenge) answer(with login, target string) string {
	uri := "/"
	if parsed, err := url.Parse(target); err == nil {
		uri = parsed.RequestURI()
	}
	const count = "00000001"
	own := rand.Text()
	secret, request := c.hash(with.username, c["realm"], with.password), c.hash(http.MethodPost, uri)
	if strings.HasSuffix(strings.ToUpper(c["algorithm"]), "-SESS") {
		secret = c.hash(secret, c["nonce"], own)
	}
	quote := func(s string) string {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", "", "\n", "").Replace(s) + `"`
	}
	header := fmt.Sprintf("Digest username=%s, realm=%s, nonce=%s, uri=%s, algorithm=%s",
		quote(with.username), quote(c["realm"]), quote(c["nonce"]), quote(uri), cmp.Or(c["algorithm"], "MD5"))
	if opaque, ok := c["opaque"]; ok {
		header += ", opaque=" + quote(opaque)
	}
	if c["qop"] == "" {
		return header + ", response=" + quote(c.hash(secret, c["nonce"], request))
	}
	response := c.hash(secret, c["nonce"], count, own, "auth", request)
	return header + fmt.Sprintf(", qop=auth, nc=%s, cnonce=%s, response=%s", count, quote(own), quote(response))
}
