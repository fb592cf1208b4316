//go:build e2e

// Package qemu plugs emulated USB devices into a guest, through QEMU's monitor.
package qemu

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
)

// Monitor is a connection that speaks QMP. It serves one caller at a time.
type Monitor struct {
	requests *json.Encoder
	replies  *json.Decoder
}

// Device is a USB device, by the names of QEMU's properties.
type Device struct {
	Driver        string `json:"driver"`
	ID            string `json:"id"`
	Serial        string `json:"serial"`
	Port          string `json:"port"`
	Drive         string `json:"drive,omitempty"`
	Audiodev      string `json:"audiodev,omitempty"`
	Chardev       string `json:"chardev,omitempty"`
	AlwaysPlugged bool   `json:"always-plugged,omitempty"`
}

// Connect starts the session.
func Connect(connection io.ReadWriter) (*Monitor, error) {
	m := &Monitor{requests: json.NewEncoder(connection), replies: json.NewDecoder(connection)}
	_, err := m.call("qmp_capabilities", "{}")
	return m, err
}

// call takes its arguments as JSON.
func (m *Monitor) call(command, arguments string) (json.RawMessage, error) {
	request := struct {
		Execute   string          `json:"execute"`
		Arguments json.RawMessage `json:"arguments"`
	}{command, json.RawMessage(arguments)}
	if err := m.requests.Encode(request); err != nil {
		return nil, err
	}
	for { // Events and the greeting come between the replies.
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		if err := m.replies.Decode(&reply); err != nil || reply.Return != nil {
			return reply.Return, err
		}
		if reply.Error != nil {
			return nil, fmt.Errorf("%s %s: %s", command, arguments, reply.Error.Desc)
		}
	}
}

// NewStick returns a serial stick that is not plugged in yet. No other device may have had its ID.
func (m *Monitor) NewStick(id, serial string) (Device, error) {
	_, err := m.call("chardev-add", fmt.Sprintf(`{"id": %q, "backend": {"type": "ringbuf", "data": {}}}`, id))
	return Device{Driver: "usb-serial", ID: id, Serial: serial, Chardev: id, AlwaysPlugged: true}, err
}

// Sent returns the bytes that have come out of a stick since the last call.
func (m *Monitor) Sent(stick Device) (sent string, err error) {
	reply, err := m.call("ringbuf-read", fmt.Sprintf(`{"device": %q, "size": 4096}`, stick.Chardev))
	if err == nil {
		err = json.Unmarshal(reply, &sent)
	}
	return sent, err
}

// Plug does not wait for the guest to notice.
func (m *Monitor) Plug(device Device, port int) error {
	device.Port = strconv.Itoa(port)
	arguments, err := json.Marshal(device)
	if err == nil {
		_, err = m.call("device_add", string(arguments))
	}
	return err
}

// Unplug does not wait either.
func (m *Monitor) Unplug(device Device) error {
	_, err := m.call("device_del", fmt.Sprintf(`{"id": %q}`, device.ID))
	return err
}
