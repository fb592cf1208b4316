package dnswire

import "encoding/binary"

// maxQueryBytes fits the smallest MTU of IPv6.
const maxQueryBytes = 1232

// Question asks for the records of one name and type.
type Question struct {
	Name Name
	Type Type
}

// Queries returns the messages that ask the questions. known are PTR records that responders need not repeat.
func Queries(questions []Question, known []Record) [][]byte {
	var b builder
	for _, question := range questions {
		b.reserve(len(question.Name)+5, false)
		b.name(question.Name)
		b.words(uint16(question.Type), classInternet)
		b.count(4)
	}
	for _, record := range known {
		b.reserve(len(record.Name)+len(record.Target)+12, true)
		b.name(record.Name)
		b.words(uint16(PTR), classInternet, uint16(record.TTL>>16), uint16(record.TTL), 0)
		start := len(b.message)
		b.name(record.Target)
		binary.BigEndian.PutUint16(b.message[start-2:], uint16(len(b.message)-start))
		b.count(6)
	}
	if b.message == nil {
		return nil
	}
	return append(b.done, b.message)
}

type builder struct {
	done    [][]byte
	message []byte
	offsets map[Name]uint16
}

// reserve starts another message if size does not fit. continued tells responders to wait for it.
func (b *builder) reserve(size int, continued bool) {
	if b.message != nil {
		if len(b.message)+size <= maxQueryBytes {
			return
		}
		if continued {
			binary.BigEndian.PutUint16(b.message[2:], truncatedBit)
		}
		b.done = append(b.done, b.message)
	}
	b.message, b.offsets = make([]byte, headerBytes), map[Name]uint16{}
}

func (b *builder) name(name Name) {
	for name != "" {
		if offset, ok := b.offsets[name]; ok {
			b.words(pointerMark<<8 | offset)
			return
		}
		b.offsets[name] = uint16(len(b.message))
		_, rest := name.Cut()
		b.message, name = append(b.message, name[:len(name)-len(rest)]...), rest
	}
	b.message = append(b.message, 0)
}

func (b *builder) words(words ...uint16) {
	for _, word := range words {
		b.message = binary.BigEndian.AppendUint16(b.message, word)
	}
}

func (b *builder) count(at int) {
	binary.BigEndian.PutUint16(b.message[at:], binary.BigEndian.Uint16(b.message[at:])+1)
}
