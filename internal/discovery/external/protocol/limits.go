package protocol

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	// MaxMessageBytes is gRPC's usual limit, which handlers are built to.
	MaxMessageBytes = 4 << 20
	// These bound a list's memory. An empty device or entry takes two bytes to send, and about a hundred once decoded.
	maxDevices = 10_000
	maxEntries = 100_000

	devicesField = 1 // Of DiscoverResponse.
)

// decodeList counts the devices and their entries first, since generated code allocates as it decodes.
func decodeList(data []byte) (*DiscoverResponse, error) {
	devices, entries := 0, 0
	for number, device := range delimitedFields(data) {
		if number == devicesField {
			devices++
			for range delimitedFields(device) {
				entries++
			}
		}
	}
	switch {
	case devices > maxDevices:
		return nil, fmt.Errorf("the list has more than %d devices", maxDevices)
	case entries > maxEntries:
		return nil, fmt.Errorf("the list has more than %d IDs, properties, mounts and device specs", maxEntries)
	}
	list := &DiscoverResponse{}
	return list, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, list)
}

// delimitedFields yields the strings and submessages of a message. It stops at a malformed field, as decoding will.
func delimitedFields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for rest := message; len(rest) > 0; {
			number, kind, size := protowire.ConsumeField(rest)
			if size < 0 {
				return
			}
			_, _, tagSize := protowire.ConsumeTag(rest)
			content, _ := protowire.ConsumeBytes(rest[tagSize:size])
			if kind == protowire.BytesType && !yield(number, content) {
				return
			}
			rest = rest[size:]
		}
	}
}
