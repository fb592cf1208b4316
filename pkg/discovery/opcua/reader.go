package opcua

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
)

const (
	maxApplications = 1000
	// maxAdvertised is how many of a server's opc.tcp URLs are tried.
	maxAdvertised = 4
	maxTextBytes  = 512
)

// The forms of a NodeId.
const (
	twoByteNodeID = iota
	fourByteNodeID
	numericNodeID
	stringNodeID
	guidNodeID
	byteStringNodeID
)

// The bits that say which fields a LocalizedText, a DiagnosticInfo or an ExtensionObject has.
const (
	hasLocale, hasText = 0x01, 0x02

	diagnosticNumbers, hasAdditionalInfo, hasInnerStatus, hasInnerDiagnostics = 0x0f, 0x10, 0x20, 0x40

	emptyExtension = 0
)

type applicationKind uint32

const (
	serverKind          applicationKind = 0
	clientAndServerKind applicationKind = 2
	discoveryServerKind applicationKind = 3
)

var errMalformed = errors.New("its reply is cut short or malformed")

// application is what FindServers tells of one.
type application struct {
	uri, name string
	kind      applicationKind
	urls      []location
}

// reader decodes a reply field by field. Past its end, all fields read as zero.
type reader struct {
	rest      []byte
	malformed bool
}

func newReader(data []byte) *reader { return &reader{rest: data} }

func (r *reader) take(n int) (taken []byte) {
	if n > len(r.rest) {
		r.rest, r.malformed = nil, true
		return make([]byte, n)
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *reader) uint8() uint8   { return r.take(1)[0] }
func (r *reader) uint16() uint16 { return binary.LittleEndian.Uint16(r.take(2)) }
func (r *reader) uint32() uint32 { return binary.LittleEndian.Uint32(r.take(4)) }

func (r *reader) fault() error {
	if r.malformed {
		return errMalformed
	}
	return nil
}

// count reads a length, which the rest of the message must be able to hold.
func (r *reader) count() int {
	n := r.uint32()
	if n == null || r.fault() != nil {
		return 0
	}
	if int64(n) > int64(len(r.rest)) {
		r.malformed = true
		return 0
	}
	return int(n)
}

func (r *reader) bytes() []byte { return r.take(r.count()) }

func (r *reader) skipStrings(n int) {
	for range n {
		r.bytes()
	}
}

func (r *reader) refusal() error {
	return refused(r.uint32(), string(r.bytes()))
}

// typeID reads an OPC UA NodeId. Those of the standard's types are numbers.
func (r *reader) typeID() uint32 {
	switch r.uint8() {
	case twoByteNodeID:
		return uint32(r.uint8())
	case fourByteNodeID:
		r.uint8()
		return uint32(r.uint16())
	case numericNodeID:
		r.uint16()
		return r.uint32()
	case stringNodeID, byteStringNodeID:
		r.uint16()
		r.bytes()
	case guidNodeID:
		r.take(2 + 16)
	default:
		r.malformed = true
	}
	return 0
}

// header reads a reply's type and its ResponseHeader.
func (r *reader) header(wanted messageType) error {
	kind := r.typeID()
	r.take(8 + 4) // The time and the request's handle.
	status := r.uint32()
	switch {
	case r.fault() != nil:
		return errMalformed
	case kind == uint32(serviceFault) || kind == uint32(wanted) && status&severityBad != 0:
		return refused(status, "")
	case kind != uint32(wanted):
		return fmt.Errorf("it answered with a message of type %d, not %d", kind, wanted)
	}
	r.skipDiagnostics()
	r.skipStrings(r.count())
	r.typeID() // An additional header follows.
	if r.uint8() != emptyExtension {
		r.bytes()
	}
	return r.fault()
}

func (r *reader) skipDiagnostics() {
	for more := true; more && r.fault() == nil; {
		mask := r.uint8()
		r.take(4 * bits.OnesCount8(mask&diagnosticNumbers))
		if mask&hasAdditionalInfo != 0 {
			r.bytes()
		}
		if mask&hasInnerStatus != 0 {
			r.uint32()
		}
		more = mask&hasInnerDiagnostics != 0
	}
}

func (r *reader) applications() ([]application, error) {
	n := r.count()
	if n > maxApplications {
		return nil, fmt.Errorf("it lists %d applications; the limit is %d", n, maxApplications)
	}
	found := make([]application, n)
	for i := range found {
		app := &found[i]
		app.uri = r.words()
		r.bytes() // The product.
		mask := r.uint8()
		if mask&hasLocale != 0 {
			r.bytes()
		}
		if mask&hasText != 0 {
			app.name = r.words()
		}
		app.kind = applicationKind(r.uint32())
		r.skipStrings(2) // The gateway and the discovery profile.
		for range r.count() {
			if raw := r.bytes(); len(raw) > len(scheme) && len(app.urls) < maxAdvertised {
				if at, err := parseLocation(string(raw)); err == nil {
					app.urls = append(app.urls, at)
				}
			}
		}
	}
	if err := r.fault(); err != nil {
		return nil, err
	}
	return found, nil
}

// words reads a text that is fit for a message or an environment variable.
func (r *reader) words() string {
	return text.Printable(text.Cut(strings.TrimRight(string(r.bytes()), "\x00"), maxTextBytes))
}
