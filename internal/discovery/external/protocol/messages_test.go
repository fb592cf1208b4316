package protocol

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

// The bytes follow from the field numbers and protobuf's encoding rules.
func TestBytesOnTheWire(t *testing.T) {
	for wire, want := range map[string]message{
		"\x0a\x01n\x12\x01e\x18\x01\x20\x01": &Registration{Name: "n", Endpoint: "e", Type: Network, Shared: true},
		"\x0a\x01d" + "\x12\x05\x0a\x01a\x12\x00" + "\x12\x07\x0a\x01b\x12\x02\x0a\x00" + "\x12\x08\x0a\x01c\x12\x03\x0a\x01v": &Request{
			Details: "d", Properties: map[string][]byte{"a": nil, "b": {}, "c": []byte("v")},
		},
		"\x0a\x20\x0a\x01i" + "\x12\x06\x0a\x01k\x12\x01v" + "\x1a\x08\x0a\x01c\x12\x01h\x18\x01" + "\x22\x09\x0a\x01C\x12\x01H\x1a\x01r": &Response{Devices: []Device{{
			ID:         "i",
			Properties: map[string]string{"k": "v"},
			Mounts:     []Mount{{ContainerPath: "c", HostPath: "h", ReadOnly: true}},
			Specs:      []DeviceSpec{{ContainerPath: "C", HostPath: "H", Permissions: "r"}},
		}}},
	} {
		if got := want.marshal(); string(got) != wire {
			t.Errorf("%+v is sent as %q, not %q", want, got, wire)
		}
		const unknownFields = "\x78\x01\x7a\x01x\x7d\x00\x00\x00\x00"
		got := reflect.New(reflect.TypeOf(want).Elem()).Interface().(message)
		if err := got.unmarshal([]byte(wire + unknownFields)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q is read as %+v, %v", wire, got, err)
		}
	}
}

func TestListsAreBounded(t *testing.T) {
	for want, wire := range map[string][]byte{
		"more than 10000 devices": bytes.Repeat([]byte("\x0a\x00"), MaxDevices+1),
		"more than 100000":        encoder(nil).bytes(1, bytes.Repeat([]byte("\x1a\x00"), MaxEntries+1)),
		"not valid protobuf":      []byte("\x0a\x05ab"),
	} {
		if err := new(Response).unmarshal(wire); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzMessages(f *testing.F) {
	f.Add((&Response{Devices: []Device{{ID: "a", Properties: map[string]string{"k": "v"}, Mounts: []Mount{{HostPath: "h"}}, Specs: []DeviceSpec{{}}}}}).marshal())
	f.Add((&Request{Details: "d", Properties: map[string][]byte{"a": {1}}}).marshal())
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, pair := range [][2]message{{&Response{}, &Response{}}, {&Request{}, &Request{}}, {&Registration{}, &Registration{}}} {
			if pair[0].unmarshal(data) != nil {
				continue
			}
			if err := pair[1].unmarshal(pair[0].marshal()); err != nil || !reflect.DeepEqual(pair[0], pair[1]) {
				t.Fatalf("%+v comes back as %+v, %v", pair[0], pair[1], err)
			}
		}
	})
}
