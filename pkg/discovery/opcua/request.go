package opcua

import (
	"encoding/binary"
	"math"
	"time"
)

// messageType is the standard's number for a service's request or reply, in the binary encoding.
type messageType uint16

const (
	serviceFault        messageType = 397
	findServersRequest  messageType = 422
	findServersResponse messageType = 425
	openRequest         messageType = 446
	openResponse        messageType = 449
	closeRequest        messageType = 452
)

const (
	// null is the length of a string or an array that is left out.
	null             = math.MaxUint32
	noSecurityPolicy = "http://opcfoundation.org/UA/SecurityPolicy#None"
	noSecurityMode   = 1
	// lifetime is that of the channel, in milliseconds.
	lifetime = 60_000
	// A time counts ticks of 100 ns since 1601.
	ticksAtUnixEpoch, ticksPerMicrosecond = 116_444_736_000_000_000, 10
)

// message is built field by field, as OPC 10000-6, section 5.2, has them.
type message []byte

func (m message) numbers(numbers ...uint32) message {
	for _, number := range numbers {
		m = binary.LittleEndian.AppendUint32(m, number)
	}
	return m
}

func (m message) text(text string) message {
	return append(m.numbers(uint32(len(text))), text...)
}

// newRequest returns a request's type and its RequestHeader.
func newRequest(kind messageType) message {
	m := binary.LittleEndian.AppendUint16([]byte{fourByteNodeID, 0}, uint16(kind))
	m = append(m, twoByteNodeID, 0) // No session.
	m = binary.LittleEndian.AppendUint64(m, uint64(ticksAtUnixEpoch+time.Now().UnixMicro()*ticksPerMicrosecond))
	// No handle, no diagnostics and no audit entry.
	m = message(m).numbers(0, 0, null, uint32(replyTimeout.Milliseconds()))
	return append(m, twoByteNodeID, 0, emptyExtension) // No additional header.
}

// newOpenRequest asks, in the protocol's version 0, for a new channel with no nonce.
func newOpenRequest() message {
	return newRequest(openRequest).numbers(0, 0, noSecurityMode, null, lifetime)
}

// newFindServersRequest asks for all servers, in any language.
func newFindServersRequest(url string) message {
	return newRequest(findServersRequest).text(url).numbers(null, null)
}
