package opcua

import (
	"errors"
	"fmt"

	"github.com/petiole/petiole/internal/base/text"
)

const severityBad = 1 << 31

// statusNames has the codes with which a server may refuse a connection, a channel or FindServers.
var statusNames = map[uint32]string{
	0x80010000: "BadUnexpectedError",
	0x80020000: "BadInternalError",
	0x80030000: "BadOutOfMemory",
	0x80040000: "BadResourceUnavailable",
	0x80050000: "BadCommunicationError",
	0x80070000: "BadDecodingError",
	0x80080000: "BadEncodingLimitsExceeded",
	0x800A0000: "BadTimeout",
	0x800B0000: "BadServiceUnsupported",
	0x800C0000: "BadShutdown",
	0x800E0000: "BadServerHalted",
	0x80130000: "BadSecurityChecksFailed",
	0x801F0000: "BadUserAccessDenied",
	0x80220000: "BadSecureChannelIDInvalid",
	0x80230000: "BadInvalidTimestamp",
	0x80540000: "BadSecurityModeRejected",
	0x80550000: "BadSecurityPolicyRejected",
	0x807D0000: "BadTCPServerTooBusy",
	0x807E0000: "BadTCPMessageTypeInvalid",
	0x807F0000: "BadTCPSecureChannelUnknown",
	0x80800000: "BadTCPMessageTooLarge",
	0x80810000: "BadTCPNotEnoughResources",
	0x80820000: "BadTCPInternalError",
	0x80830000: "BadTCPEndpointURLInvalid",
	0x80860000: "BadSecureChannelClosed",
	0x80AC0000: "BadConnectionRejected",
	0x80B70000: "BadMaxConnectionsReached",
	0x80B90000: "BadResponseTooLarge",
	0x80BE0000: "BadProtocolVersionUnsupported",
	0x80E60000: "BadSecurityModeInsufficient",
}

func refused(status uint32, reason string) error {
	message := fmt.Sprintf("it refused with status 0x%08X", status)
	if name := statusNames[status]; name != "" {
		message += " (" + name + ")"
	}
	if reason != "" {
		message += ": " + text.Printable(text.Cut(reason, maxTextBytes))
	}
	return errors.New(message)
}
