// Package dnswire writes the queries and reads the responses of multicast DNS (RFC 6762).
package dnswire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
)

// Type is a record's type.
type Type uint16

// The types that DNS-SD uses.
const (
	A    Type = 1
	PTR  Type = 12
	TXT  Type = 16
	AAAA Type = 28
	SRV  Type = 33
)

const (
	// MaxMessageBytes is RFC 6762's limit.
	MaxMessageBytes = 9000

	headerBytes   = 12
	maxNameBytes  = 254
	maxPointers   = 127
	classInternet = 1
	flushBit      = 0x8000
	responseBit   = 0x8000
	truncatedBit  = 0x0200
	opcodeAndCode = 0x780f
	pointerMark   = 0xc0
)

var errShort = errors.New("a DNS message ends too soon")

// Record is a resource record.
type Record struct {
	Name Name
	Type Type
	// TTL is in seconds. Zero is a goodbye.
	TTL uint32
	// Flush says that this replaces earlier records of its name and type.
	Flush bool
	Data
}

// Data has the fields that the record's type uses.
type Data struct {
	Target  Name
	Port    uint16
	Address netip.Addr
	// Text is TXT data as on the wire; see Strings.
	Text string
}

// Strings splits TXT data. A last string that is cut short is dropped.
func (d Data) Strings() []string {
	var list []string
	for rest := d.Text; rest != "" && int(rest[0]) < len(rest); rest = rest[1+int(rest[0]):] {
		list = append(list, rest[1:1+int(rest[0])])
	}
	return list
}

// ParseResponse returns the records of the types above, from all sections. A query has none.
// A record with bad data is left out. With an error come the records before it.
func ParseResponse(message []byte) ([]Record, error) {
	switch {
	case len(message) < headerBytes:
		return nil, errShort
	case len(message) > MaxMessageBytes:
		return nil, fmt.Errorf("a DNS message has over %d bytes", MaxMessageBytes)
	}
	word := func(at int) int { return int(binary.BigEndian.Uint16(message[at:])) }
	if word(2)&(responseBit|opcodeAndCode) != responseBit {
		return nil, nil
	}
	var records []Record
	at := headerBytes
	for i := range word(4) + word(6) + word(8) + word(10) {
		name, end, err := readName(message, at)
		if err != nil {
			return records, err
		}
		if i < word(4) { // A question.
			at = end + 4
			continue
		}
		start := end + 10
		if start > len(message) || start+word(start-2) > len(message) {
			return records, errShort
		}
		at = start + word(start-2)
		record := Record{Name: name, Type: Type(word(end)), Flush: word(end+2)&flushBit != 0, TTL: binary.BigEndian.Uint32(message[end+4:])}
		if word(end+2)&^flushBit == classInternet && record.readData(message, start, at) {
			records = append(records, record)
		}
	}
	return records, nil
}

func (r *Record) readData(message []byte, start, end int) bool {
	data := message[start:end]
	switch r.Type {
	case A, AAAA:
		r.Address, _ = netip.AddrFromSlice(data)
		return r.Address.IsValid() && r.Address.Is4() == (r.Type == A)
	case TXT:
		r.Text = string(data)
		return true
	case SRV:
		if len(data) < 6 {
			return false
		}
		r.Port, start = binary.BigEndian.Uint16(data[4:]), start+6
		fallthrough
	case PTR:
		target, after, err := readName(message, start)
		r.Target = target
		return err == nil && after <= end
	}
	return false
}

// readName returns the name that starts at, and where the next field starts.
func readName(message []byte, at int) (name Name, end int, err error) {
	var wire []byte
	for pointers := 0; at < len(message); {
		size := int(message[at])
		switch {
		case size == 0:
			if pointers == 0 {
				end = at + 1
			}
			return Name(wire), end, nil
		case size >= pointerMark && at+1 < len(message):
			pointers++
			if pointers == 1 {
				end = at + 2
			}
			at = (size-pointerMark)<<8 | int(message[at+1])
		case size > 63 || at+1+size > len(message):
			return "", 0, errors.New("a DNS name has a bad label")
		default:
			wire, at = append(wire, message[at:at+1+size]...), at+1+size
		}
		if pointers > maxPointers || len(wire) > maxNameBytes {
			return "", 0, errors.New("a DNS name is too long, or loops")
		}
	}
	return "", 0, errShort
}
