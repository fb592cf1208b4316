package onvif

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/network/wsdiscovery"
)

const (
	defaultLogin = "default"
	// These two properties name others, which hold logins as JSON.
	loginList, loginRefList = "device_credential_list", "device_credential_ref_list"
)

// login is secret, the user's name too. The zero value is none.
type login struct{ username, password string }

// logins are by camera UUID, or defaultLogin.
type logins map[string]login

func (l logins) of(uuid string) login {
	if found, ok := l[uuid]; ok {
		return found
	}
	return l[defaultLogin]
}

type loginEntry struct {
	Username    string `json:"username"`
	Password    string `json:"password"`
	Base64      bool   `json:"base64encoded"`
	UsernameRef string `json:"username_ref"`
	PasswordRef string `json:"password_ref"`
}

// loginReader's warnings quote no part of any property's value, nor a JSON error, which could.
type loginReader struct {
	properties map[string][]byte
	logins     logins
	warnings   []string
}

// readLogins reads Akri's four ways to give a login. Later ones override earlier ones.
func readLogins(properties map[string][]byte) (logins, []string) {
	r := &loginReader{properties: properties, logins: logins{}}
	r.readList(loginList, func(entry loginEntry) (login, string) {
		if entry.Base64 {
			password, err := base64.StdEncoding.DecodeString(strings.TrimSpace(entry.Password))
			if err != nil {
				return login{}, "has a password that is marked base64encoded and is not"
			}
			entry.Password = string(password)
		}
		return login{entry.Username, entry.Password}, ""
	})
	r.readList(loginRefList, func(entry loginEntry) (login, string) {
		return login{r.line(entry.UsernameRef), r.line(entry.PasswordRef)}, ""
	})
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if uuid, password, ok := loginOwner(name); ok && r.line(name) != "" {
			r.logins[uuid] = login{r.line(name), r.line(password)}
		}
	}
	return r.logins, r.warnings
}

// loginOwner takes a property named username_<uuid>, and also returns the name of the one with its password.
func loginOwner(name string) (uuid, password string, ok bool) {
	id, ok := strings.CutPrefix(name, "username_")
	return wsdiscovery.Endpoint(strings.ReplaceAll(id, "_", "-")), "password_" + id, ok
}

// line drops the line break that a Secret made from a file ends in.
func (r *loginReader) line(name string) string {
	return strings.TrimRight(string(r.content(name)), "\r\n")
}

func (r *loginReader) content(name string) []byte {
	return bytes.TrimRight(bytes.TrimPrefix(r.properties[name], []byte("\ufeff")), "\x00")
}

func (r *loginReader) readList(list string, resolve func(loginEntry) (found login, fault string)) {
	var names []string
	if content := bytes.TrimSpace(r.content(list)); len(content) > 0 && json.Unmarshal(content, &names) != nil {
		r.warnings = append(r.warnings, "discoveryProperty "+list+" is ignored: it must be a JSON array of property names")
		return
	}
	for i, name := range names {
		if _, ok := r.properties[name]; !ok {
			r.warnings = append(r.warnings, fmt.Sprintf("item %d of %s is not the name of a discoveryProperty that has a value", i+1, list))
			continue
		}
		warn := func(fault string) { r.warnings = append(r.warnings, "discoveryProperty "+name+" "+fault) }
		var entries map[string]loginEntry
		if content := r.content(name); len(content) > 0 && json.Unmarshal(content, &entries) != nil {
			warn("is ignored: it must be a JSON object with a login for each camera's UUID")
			continue
		}
		for _, id := range slices.Sorted(maps.Keys(entries)) {
			switch found, fault := resolve(entries[id]); {
			case fault != "":
				warn(fault)
			case found.username == "":
				warn("has a login without a user name, which is ignored")
			default:
				r.logins[wsdiscovery.Endpoint(id)] = found
			}
		}
	}
}
