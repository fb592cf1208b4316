package opcua

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The framing of OPC 10000-6, sections 6.7 and 7.1, without security. No library is used: gopcua's client decodes
// replies with no bound on their counts, and its types alone would add 0.4 MB to the agent. Tests check against it.
const (
	headerBytes   = 8
	chunkBytes    = 1<<16 - 1
	maxReplyBytes = 1 << 20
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
	opened, err := c.call("OPN", newOpenRequest(), openResponse)
	if err != nil {
		return nil, err
	}
	opened.uint32() // The protocol version.
	c.id, c.token = opened.uint32(), opened.uint32()
	if err := opened.fault(); err != nil {
		return nil, err
	}
	// A PLC has few channels, and may keep one that is not closed until its lifetime ends.
	defer func() { _ = c.send("CLO", newRequest(closeRequest)) }()
	found, err := c.call("MSG", newFindServersRequest(url), findServersResponse)
	if err != nil {
		return nil, err
	}
	return found.applications()
}

func (c *channel) hello(url string) error {
	// The version, both buffer sizes, the largest message, and no limit on its chunks.
	body := message{}.numbers(0, chunkBytes, chunkBytes, maxReplyBytes, 0).text(url)
	if err := c.write("HEL", body); err != nil {
		return err
	}
	_, _, err := c.read("ACK")
	return err
}

func (c *channel) send(kind string, request message) error {
	body := message{}.numbers(c.id)
	if kind == "OPN" {
		body = body.text(noSecurityPolicy).numbers(null, null) // No certificate, and no thumbprint.
	} else {
		body = body.numbers(c.token)
	}
	c.sequence++
	body = body.numbers(c.sequence, c.sequence) // It serves as the request's ID too.
	return c.write(kind, append(body, request...))
}

// call returns the reply, read up to the end of its header.
func (c *channel) call(kind string, request message, replyType messageType) (*reader, error) {
	if err := c.send(kind, request); err != nil {
		return nil, err
	}
	var whole []byte
	for size := 0; ; {
		chunk, part, err := c.read(kind)
		if err != nil {
			return nil, err
		}
		size += headerBytes + len(chunk.rest)
		if size > maxReplyBytes {
			return nil, fmt.Errorf("its reply is larger than %d bytes", maxReplyBytes)
		}
		chunk.uint32() // The channel.
		if kind == "OPN" {
			chunk.skipStrings(3) // The policy, certificate and thumbprint.
		} else {
			chunk.uint32() // The token.
		}
		chunk.take(8) // The sequence number and request ID: only one request is ever open.
		if part == 'A' {
			return nil, chunk.refusal()
		}
		whole = append(whole, chunk.rest...)
		if err := chunk.fault(); err != nil {
			return nil, err
		}
		if part == 'F' {
			reply := newReader(whole)
			return reply, reply.header(replyType)
		}
	}
}

func (c *channel) write(kind string, body message) error {
	header := message(kind + "F").numbers(uint32(headerBytes + len(body)))
	_, err := c.conn.Write(append(header, body...))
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
