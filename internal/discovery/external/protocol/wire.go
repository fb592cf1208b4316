package protocol

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// Generated code would decode a whole message before its counts could be checked, and fail all of it
// for one device's bad text. It would also clash with a program that links Akri's own package v0.

type encoder []byte

func (e encoder) bytes(id protowire.Number, value []byte) encoder {
	return protowire.AppendBytes(protowire.AppendTag(e, id, protowire.BytesType), value)
}

func (e encoder) text(id protowire.Number, value string) encoder {
	if value == "" {
		return e
	}
	return protowire.AppendString(protowire.AppendTag(e, id, protowire.BytesType), value)
}

func (e encoder) number(id protowire.Number, value uint64) encoder {
	if value == 0 {
		return e
	}
	return protowire.AppendVarint(protowire.AppendTag(e, id, protowire.VarintType), value)
}

func (e encoder) flag(id protowire.Number, value bool) encoder {
	return e.number(id, protowire.EncodeBool(value))
}

// field is one field as read. Its methods store it if it has the given number and the right type.
type field struct {
	id      protowire.Number
	kind    protowire.Type
	content []byte
	varint  uint64
}

func (f field) holds(id protowire.Number) bool { return f.id == id && f.kind == protowire.BytesType }

func (f field) text(id protowire.Number, out *string) {
	if f.holds(id) {
		*out = string(f.content)
	}
}

func (f field) number(id protowire.Number, out *uint64) {
	if f.id == id && f.kind == protowire.VarintType {
		*out = f.varint
	}
}

func (f field) flag(id protowire.Number, out *bool) {
	if f.id == id && f.kind == protowire.VarintType {
		*out = f.varint != 0
	}
}

func decode(data []byte, take func(field) error) error {
	for len(data) > 0 {
		id, kind, size := protowire.ConsumeTag(data)
		f := field{id: id, kind: kind}
		if size >= 0 {
			data = data[size:]
			switch kind {
			case protowire.BytesType:
				f.content, size = protowire.ConsumeBytes(data)
			case protowire.VarintType:
				f.varint, size = protowire.ConsumeVarint(data)
			default:
				size = protowire.ConsumeFieldValue(id, kind, data)
			}
		}
		if size < 0 {
			return fmt.Errorf("the message is not valid protobuf: %w", protowire.ParseError(size))
		}
		data = data[size:]
		if err := take(f); err != nil {
			return err
		}
	}
	return nil
}

// decodeEntry reads one entry of a map.
func decodeEntry(data []byte) (key string, value []byte, err error) {
	err = decode(data, func(f field) error {
		f.text(1, &key)
		if f.holds(2) {
			value = f.content
		}
		return nil
	})
	return key, value, err
}
