package cameratest

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	tokenLife      = 5 * time.Second
	realm          = "Mock, the camera"
	passwordDigest = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-username-token-profile-1.0#PasswordDigest"
)

var parameter = regexp.MustCompile(`(\w+)=("(?:[^"\\]|\\.)*"|[^,\s]*)`)

type token struct {
	Username string `xml:"Username"`
	Password struct {
		Type  string `xml:"Type,attr"`
		Value string `xml:",chardata"`
	} `xml:"Password"`
	Nonce   string `xml:"Nonce"`
	Created string `xml:"http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-utility-1.0.xsd Created"`
}

// admit answers the request itself if the login is missing or wrong.
func (c *camera) admit(w http.ResponseWriter, r *http.Request, t *token) bool {
	if c.Username == "" || c.Digest == "" && c.goodToken(t) || c.Digest != "" && c.goodDigest(r) {
		return true
	}
	if t != nil || r.Header.Get("Authorization") != "" {
		c.fleet.mu.Lock()
		c.fleet.failed++
		c.fleet.mu.Unlock()
	}
	if c.Digest == "" {
		fault(w, http.StatusBadRequest, "Sender", "NotAuthorized", "Sender not Authorized")
		return false
	}
	w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Digest realm=%q, qop="auth", nonce=%q, algorithm=%s`, realm, c.nonce(), c.Digest))
	w.WriteHeader(http.StatusUnauthorized)
	fmt.Fprint(w, "<html><body><h2>Access Error: 401 -- Unauthorized</h2></body></html>")
	return false
}

func (c *camera) goodToken(t *token) bool {
	if t == nil || t.Username != c.Username || t.Password.Type != passwordDigest {
		return false
	}
	created, timeErr := time.Parse(time.RFC3339, t.Created)
	nonce, nonceErr := base64.StdEncoding.DecodeString(t.Nonce)
	digest := sha1.Sum([]byte(string(nonce) + t.Created + c.Password))
	return timeErr == nil && nonceErr == nil && created.Sub(c.now()).Abs() <= tokenLife &&
		t.Password.Value == base64.StdEncoding.EncodeToString(digest[:]) && c.fleet.firstUse(t.Nonce)
}

func (c *camera) nonce() string { return fmt.Sprintf("%x%x", c.fleet.instance, c.Port) }

func (c *camera) goodDigest(r *http.Request) bool {
	header, isDigest := strings.CutPrefix(r.Header.Get("Authorization"), "Digest ")
	given := map[string]string{}
	for _, match := range parameter.FindAllStringSubmatch(header, -1) {
		given[match[1]] = match[2]
		if plain, err := strconv.Unquote(match[2]); err == nil {
			given[match[1]] = plain
		}
	}
	hash := func(s string) string {
		if c.Digest == "SHA-256" {
			return fmt.Sprintf("%x", sha256.Sum256([]byte(s)))
		}
		return fmt.Sprintf("%x", md5.Sum([]byte(s)))
	}
	want := hash(hash(c.Username+":"+realm+":"+c.Password) + ":" + c.nonce() + ":" + given["nc"] + ":" + given["cnonce"] + ":auth:" + hash(r.Method+":"+r.RequestURI))
	return isDigest && given["username"] == c.Username && given["uri"] == r.RequestURI && given["response"] == want && c.fleet.firstUse(want)
}

// firstUse refuses a replay.
func (f *Fleet) firstUse(nonce string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	used := f.nonces[nonce]
	f.nonces[nonce] = true
	return !used
}
