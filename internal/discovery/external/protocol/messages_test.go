package protocol

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// encode returns the bytes that gRPC would send.
func encode(tb testing.TB, message proto.Message) (data []byte) {
	tb.Helper()
	err := sendSorted(func(sent any) (err error) {
		data, err = proto.Marshal(sent.(proto.Message))
		return err
	}, message)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

// The bytes follow from the field numbers and protobuf's encoding rules.
func TestBytesOnTheWire(t *testing.T) {
	for wire, want := range map[string]proto.Message{
		"\x0a\x01n\x12\x01e\x18\x01\x20\x01": &RegisterDiscoveryHandlerRequest{
			Name: "n", Endpoint: "e", EndpointType: EndpointType_NETWORK, Shared: true,
		},
		"\x0a\x01d" + "\x12\x05\x0a\x01a\x12\x00" + "\x12\x07\x0a\x01b\x12\x02\x0a\x00" + "\x12\x08\x0a\x01c\x12\x03\x0a\x01v": &DiscoverRequest{
			DiscoveryDetails: "d", DiscoveryProperties: map[string]*ByteData{"a": {}, "b": {Vec: []byte{}}, "c": {Vec: []byte("v")}},
		},
		"\x0a\x20\x0a\x01i" + "\x12\x06\x0a\x01k\x12\x01v" + "\x1a\x08\x0a\x01c\x12\x01h\x18\x01" +
			"\x22\x09\x0a\x01C\x12\x01H\x1a\x01r": &DiscoverResponse{Devices: []*Device{{
			Id:          "i",
			Properties:  map[string]string{"k": "v"},
			Mounts:      []*Mount{{ContainerPath: "c", HostPath: "h", ReadOnly: true}},
			DeviceSpecs: []*DeviceSpec{{ContainerPath: "C", HostPath: "H", Permissions: "r"}},
		}}},
		"\x0a\x0b\x0a\x01\xff" + "\x12\x06\x0a\x01\xfe\x12\x01\xfd": &DiscoverResponse{Devices: []*Device{
			{Id: "\xff", Properties: map[string]string{"\xfe": "\xfd"}},
		}},
	} {
		if got := encode(t, want); string(got) != wire {
			t.Errorf("%v is sent as %q, not %q", want, got, wire)
		}
		const unknownFields = "\x78\x01\x7a\x01x\x7d\x00\x00\x00\x00"
		got := want.ProtoReflect().New().Interface()
		err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(wire+unknownFields), got)
		if err != nil || !proto.Equal(got, want) {
			t.Errorf("%q is read as %v, %v", wire, got, err)
		}
	}
}

func TestListsAreBoundedBeforeTheyAreDecoded(t *testing.T) {
	for want, wire := range map[string][]byte{
		"more than 10000 devices": bytes.Repeat([]byte("\x0a\x00"), maxDevices+1),
		"more than 100000":        protowire.AppendBytes([]byte("\x0a"), bytes.Repeat([]byte("\x1a\x00"), maxEntries+1)),
		"invalid wire-format":     []byte("\x0a\x05ab"),
	} {
		var err error
		allocations := testing.AllocsPerRun(1, func() { _, err = decodeList(wire) })
		if err == nil || !strings.Contains(err.Error(), want) || allocations > 100 {
			t.Errorf("got %v after %v allocations, want %s", err, allocations, want)
		}
	}
}

// The count must see all that the decoder does, or a list could slip past the limits.
func FuzzMessages(f *testing.F) {
	device := &Device{Id: "a", Properties: map[string]string{"k": "v"}, Mounts: []*Mount{{HostPath: "h"}}, DeviceSpecs: []*DeviceSpec{{}}}
	f.Add(encode(f, &DiscoverResponse{Devices: []*Device{device}}))
	f.Add(encode(f, &DiscoverRequest{DiscoveryDetails: "d", DiscoveryProperties: map[string]*ByteData{"a": {Vec: []byte{1}}}}))
	f.Add([]byte("\x08\x01\x7b\x0a\x00\x7c\x0a\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := decodeList(data)
		if err != nil {
			return
		}
		var counted []int
		for number, content := range delimitedFields(data) {
			if number == devicesField {
				counted = append(counted, 0)
				for range delimitedFields(content) {
					counted[len(counted)-1]++
				}
			}
		}
		if len(counted) != len(list.Devices) {
			t.Fatalf("%d devices were counted in %v", len(counted), list)
		}
		for i, d := range list.Devices {
			if counted[i] < len(d.Properties)+len(d.Mounts)+len(d.DeviceSpecs) {
				t.Fatalf("%d entries were counted in %v", counted[i], d)
			}
		}
		again, err := decodeList(encode(t, list))
		if err != nil || !proto.Equal(list, again) {
			t.Fatalf("%v comes back as %v, %v", list, again, err)
		}
	})
}
