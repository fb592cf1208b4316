package wsdiscovery

import (
	"bytes"
	"crypto/sha256"
)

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
