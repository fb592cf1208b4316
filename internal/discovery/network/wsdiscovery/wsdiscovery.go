// Package wsdiscovery writes and reads the messages of WS-Discovery (April 2005), which ONVIF prescribes.
package wsdiscovery

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/petiole/petiole/internal/discovery/network/soap"
)

const (
	// Port is where devices listen.
	Port = 3702

	namespace2005 = "http://schemas.xmlsoap.org/ws/2005/04/discovery"
	namespace2009 = "http://docs.oasis-open.org/ws-dd/ns/discovery/2009/01"
)

// Kind is what a message is for.
type Kind int

// The kinds of Message. Other is whatever a client has no use for, such as another client's Probe.
const (
	Other Kind = iota
	Matches
	Hello
	Bye
	Fault
)

// Message is one datagram.
type Message struct {
	Kind    Kind
	Targets []Target
	// Reason explains a Fault.
	Reason string
}

// Target is a device's description of itself.
type Target struct {
	// Endpoint is in lower case, without urn: and uuid:. It is not always a UUID.
	Endpoint string
	Types    []xml.Name
	// Scopes are separated by spaces, which some also contain.
	Scopes string
	XAddrs []string
}

// Probe returns a new request for devices of one type. Some need its prefix to be declared on Types itself.
func Probe(prefix string, kind xml.Name) []byte {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return fmt.Appendf(nil, `<?xml version="1.0" encoding="UTF-8"?>`+
		`<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" `+
		`xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing"><s:Header>`+
		`<a:Action s:mustUnderstand="1">`+namespace2005+`/Probe</a:Action>`+
		`<a:MessageID>uuid:%x-%x-%x-%x-%x</a:MessageID>`+
		`<a:ReplyTo><a:Address>http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous</a:Address></a:ReplyTo>`+
		`<a:To s:mustUnderstand="1">urn:schemas-xmlsoap-org:ws:2005:04:discovery</a:To></s:Header>`+
		`<s:Body><d:Probe xmlns:d="`+namespace2005+`">`+
		`<d:Types xmlns:d="`+namespace2005+`" xmlns:%s="%s">%[6]s:%[8]s</d:Types>`+
		`</d:Probe></s:Body></s:Envelope>`,
		id[:4], id[4:6], id[6:8], id[8:10], id[10:], prefix, kind.Space, kind.Local)
}

// Parse reads a datagram. It goes by the body alone, as devices omit and misuse headers.
func Parse(data []byte) (Message, error) {
	body, err := soap.Body(data)
	if err != nil {
		return Message{}, err
	}
	find := func(local string) *soap.Element {
		if e := body.Find(local); e != nil && (e.Name.Space == namespace2005 || e.Name.Space == namespace2009) {
			return e
		}
		return nil
	}
	if matches := find("ProbeMatches"); matches != nil {
		return describe(Matches, matches.All("ProbeMatch")...), nil
	}
	if hello := find("Hello"); hello != nil {
		return describe(Hello, hello), nil
	}
	if bye := find("Bye"); bye != nil {
		return describe(Bye, bye), nil
	}
	if fault := body.Find("Fault"); fault != nil {
		return Message{Kind: Fault, Reason: fault.Find("Reason", "Text").Text() + fault.Find("faultstring").Text()}, nil
	}
	return Message{}, nil
}

func describe(kind Kind, elements ...*soap.Element) Message {
	message := Message{Kind: kind}
	for _, e := range elements {
		message.Targets = append(message.Targets, Target{
			Endpoint: Endpoint(e.Find("EndpointReference", "Address").Text()),
			Types:    e.Find("Types").Names(),
			Scopes:   e.Find("Scopes").Text(),
			XAddrs:   strings.Fields(e.Find("XAddrs").Text()),
		})
	}
	return message
}

// Endpoint returns an endpoint's address as Target has it.
func Endpoint(address string) string {
	return strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(address)), "urn:"), "uuid:")
}

const maxMemoBytes = 2 << 20

// Memo caches Parse, since devices give the same answer at every scan and reading XML is most of a scan's cost.
// The zero value is ready. The Messages that it returns must not be changed.
type Memo struct {
	recent, older map[[sha256.Size]byte]Message
	bytes         int
}

// Parse is like the function Parse.
func (m *Memo) Parse(data []byte) (Message, error) {
	// The header differs each time, and Parse ignores it.
	hash := sha256.New()
	header, body := bytes.Index(data, []byte("Header")), bytes.Index(data, []byte("Body"))
	if header < 0 || body < header {
		header, body = 0, 0
	}
	hash.Write(data[:header])
	hash.Write(data[body:])
	key := [sha256.Size]byte(hash.Sum(nil))
	if message, ok := m.recent[key]; ok {
		return message, nil
	}
	message, ok := m.older[key]
	if !ok {
		var err error
		message, err = Parse(data)
		if err != nil {
			return message, err
		}
	}
	if m.bytes+len(data) <= maxMemoBytes {
		if m.recent == nil {
			m.recent = map[[sha256.Size]byte]Message{}
		}
		m.recent[key], m.bytes = message, m.bytes+len(data)
	}
	return message, nil
}

// Age forgets what has not come again since the last call.
func (m *Memo) Age() { *m = Memo{older: m.recent} }
