package opcua

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/petiole/petiole/internal/base/text"
)

// The framing of OPC 10000-6, sections 6.7 and 7.1, without security. gopcua's own client is not used:
// it decodes replies with no bound on their counts, in goroutines that we cannot guard.
const (
	headerBytes   = 8
	chunkBytes    = 1<<16 - 1
	maxReplyBytes = 1 << 20
	// lifetime is that of the channel, in milliseconds.
	lifetime = 60_000
)

var errNotOPCUA = errors.New("what answers there does not speak OPC UA")

type channel struct {
	conn                io.ReadWriter
	id, token, sequence uint32
}

// findServers needs no session and no login.
func findServers(conn io.ReadWriter, url string) ([]application, error) {
	c := &channel{conn: conn}
	if err := c.hello(url); err != nil {
		return nil, err
	}
	opened, err := c.call("OPN", id.OpenSecureChannelRequest_Encoding_DefaultBinary, id.OpenSecureChannelResponse_Encoding_DefaultBinary,
		&ua.OpenSecureChannelRequest{RequestHeader: requestHeader(), SecurityMode: ua.MessageSecurityModeNone, RequestedLifetime: lifetime})
	if err != nil {
		return nil, err
	}
	opened.ReadUint32() // The protocol version.
	c.id, c.token = opened.ReadUint32(), opened.ReadUint32()
	if err := opened.fault(); err != nil {
		return nil, err
	}
	// A PLC has few channels, and may keep one that is not closed until its lifetime ends.
	defer func() {
		_ = c.send("CLO", id.CloseSecureChannelRequest_Encoding_DefaultBinary,
			&ua.CloseSecureChannelRequest{RequestHeader: requestHeader()})
	}()
	found, err := c.call("MSG", id.FindServersRequest_Encoding_DefaultBinary, id.FindServersResponse_Encoding_DefaultBinary,
		&ua.FindServersRequest{RequestHeader: requestHeader(), EndpointURL: url})
	if err != nil {
		return nil, err
	}
	return found.applications()
}

func requestHeader() *ua.RequestHeader {
	return &ua.RequestHeader{
		AuthenticationToken: ua.NewTwoByteNodeID(0),
		Timestamp:           time.Now(),
		TimeoutHint:         uint32(replyTimeout.Milliseconds()),
	}
}

func (c *channel) hello(url string) error {
	body := ua.NewBuffer(nil)
	// The version, both buffer sizes, the largest message, and no limit on its chunks.
	for _, number := range []uint32{0, chunkBytes, chunkBytes, maxReplyBytes, 0} {
		body.WriteUint32(number)
	}
	body.WriteString(url)
	if err := c.write("HEL", body); err != nil {
		return err
	}
	_, _, err := c.read("ACK")
	return err
}

func (c *channel) send(kind string, typeID uint16, request ua.Request) error {
	body := ua.NewBuffer(nil)
	body.WriteUint32(c.id)
	if kind == "OPN" {
		body.WriteString(ua.SecurityPolicyURINone)
		body.WriteByteString(nil) // No certificate,
		body.WriteByteString(nil) // and no thumbprint.
	} else {
		body.WriteUint32(c.token)
	}
	c.sequence++
	body.WriteUint32(c.sequence)
	body.WriteUint32(c.sequence) // It serves as the request's ID too.
	body.WriteStruct(ua.NewFourByteExpandedNodeID(0, typeID))
	body.WriteStruct(request)
	return c.write(kind, body)
}

// call returns the reply, read up to the end of its header.
func (c *channel) call(kind string, requestType, replyType uint16, request ua.Request) (*reader, error) {
	if err := c.send(kind, requestType, request); err != nil {
		return nil, err
	}
	var message []byte
	for size := 0; ; {
		chunk, part, err := c.read(kind)
		if err != nil {
			return nil, err
		}
		size += headerBytes + chunk.Len()
		if size > maxReplyBytes {
			return nil, fmt.Errorf("its reply is larger than %d bytes", maxReplyBytes)
		}
		chunk.ReadUint32() // The channel.
		if kind == "OPN" {
			chunk.skipStrings(3) // The policy, certificate and thumbprint.
		} else {
			chunk.ReadUint32() // The token.
		}
		chunk.ReadN(8) // The sequence number and request ID: only one request is ever open.
		if part == 'A' {
			return nil, chunk.refusal()
		}
		message = append(message, chunk.ReadN(chunk.Len())...)
		if err := chunk.fault(); err != nil {
			return nil, err
		}
		if part == 'F' {
			reply := newReader(message)
			return reply, reply.header(replyType)
		}
	}
}

func (c *channel) write(kind string, body *ua.Buffer) error {
	if err := body.Error(); err != nil {
		return err
	}
	header := binary.LittleEndian.AppendUint32([]byte(kind+"F"), uint32(headerBytes+len(body.Bytes())))
	_, err := c.conn.Write(append(header, body.Bytes()...))
	return err
}

// read returns one chunk, and the letter that tells whether more follow.
func (c *channel) read(kind string) (*reader, byte, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(c.conn, header[:]); err != nil {
		return nil, 0, err
	}
	got, size := string(header[:3]), binary.LittleEndian.Uint32(header[4:])
	if got != kind && got != "ERR" || size < headerBytes {
		return nil, 0, errNotOPCUA
	}
	if size > chunkBytes+1 {
		return nil, 0, fmt.Errorf("it sent a chunk of %d bytes; the limit is %d", size, chunkBytes)
	}
	body := make([]byte, size-headerBytes)
	if _, err := io.ReadFull(c.conn, body); err != nil {
		return nil, 0, err
	}
	if got == "ERR" {
		return nil, 0, newReader(body).refusal()
	}
	return newReader(body), header[3], nil
}

func refused(status ua.StatusCode, reason string) error {
	message := fmt.Sprintf("it refused with status 0x%08X", uint32(status))
	if known, ok := ua.StatusCodes[status]; ok {
		message += " (" + known.Name + ")"
	}
	if reason != "" {
		message += ": " + text.Printable(text.Cut(reason, maxTextBytes))
	}
	return errors.New(message)
}
