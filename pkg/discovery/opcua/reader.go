package opcua

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/petiole/petiole/internal/base/text"
)

const (
	maxApplications = 1000
	// maxAdvertised is how many of a server's opc.tcp URLs are tried.
	maxAdvertised = 4
	maxTextBytes  = 512
	severityBad   = 1 << 31
)

var errMalformed = errors.New("its reply is cut short or malformed")

// application is what FindServers tells of one.
type application struct {
	uri, name string
	kind      ua.ApplicationType
	urls      []location
}

// reader decodes a reply field by field. ua.Decode would allocate whatever an array's count asks for.
type reader struct {
	*ua.Buffer
	malformed bool
}

func newReader(data []byte) *reader { return &reader{Buffer: ua.NewBuffer(data)} }

func (r *reader) fault() error {
	if r.malformed || r.Error() != nil {
		return errMalformed
	}
	return nil
}

// count reads a length, which the rest of the message must be able to hold.
func (r *reader) count() int {
	n := r.ReadUint32()
	if n == math.MaxUint32 || r.fault() != nil {
		return 0
	}
	if int64(n) > int64(r.Len()) {
		r.malformed = true
		return 0
	}
	return int(n)
}

func (r *reader) bytes() []byte { return r.ReadN(r.count()) }

func (r *reader) skipStrings(n int) {
	for range n {
		r.bytes()
	}
}

func (r *reader) refusal() error {
	return refused(ua.StatusCode(r.ReadUint32()), string(r.bytes()))
}

// typeID reads an OPC UA NodeId. Those of the standard's types are numbers.
func (r *reader) typeID() uint32 {
	switch ua.NodeIDType(r.ReadByte()) {
	case ua.NodeIDTypeTwoByte:
		return uint32(r.ReadByte())
	case ua.NodeIDTypeFourByte:
		r.ReadByte()
		return uint32(r.ReadUint16())
	case ua.NodeIDTypeNumeric:
		r.ReadUint16()
		return r.ReadUint32()
	case ua.NodeIDTypeString, ua.NodeIDTypeByteString:
		r.ReadUint16()
		r.bytes()
	case ua.NodeIDTypeGUID:
		r.ReadN(2 + 16)
	default:
		r.malformed = true
	}
	return 0
}

// header reads a reply's type and its ResponseHeader.
func (r *reader) header(wanted uint16) error {
	kind := r.typeID()
	r.ReadN(8 + 4) // The time and the request's handle.
	status := r.ReadUint32()
	switch {
	case r.fault() != nil:
		return errMalformed
	case kind == id.ServiceFault_Encoding_DefaultBinary || kind == uint32(wanted) && status&severityBad != 0:
		return refused(ua.StatusCode(status), "")
	case kind != uint32(wanted):
		return fmt.Errorf("it answered with a message of type %d, not %d", kind, wanted)
	}
	r.skipDiagnostics()
	r.skipStrings(r.count())
	r.typeID() // An additional header follows.
	if r.ReadByte() != ua.ExtensionObjectEmpty {
		r.bytes()
	}
	return r.fault()
}

func (r *reader) skipDiagnostics() {
	const numbers = ua.DiagnosticInfoSymbolicID | ua.DiagnosticInfoNamespaceURI | ua.DiagnosticInfoLocalizedText |
		ua.DiagnosticInfoLocale
	for more := true; more && r.fault() == nil; {
		mask := r.ReadByte()
		r.ReadN(4 * bits.OnesCount8(mask&numbers))
		if mask&ua.DiagnosticInfoAdditionalInfo != 0 {
			r.bytes()
		}
		if mask&ua.DiagnosticInfoInnerStatusCode != 0 {
			r.ReadUint32()
		}
		more = mask&ua.DiagnosticInfoInnerDiagnosticInfo != 0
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
		mask := r.ReadByte()
		if mask&ua.LocalizedTextLocale != 0 {
			r.bytes()
		}
		if mask&ua.LocalizedTextText != 0 {
			app.name = r.words()
		}
		app.kind = ua.ApplicationType(r.ReadUint32())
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
