package opcua

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopcua/opcua/ua"

	"github.com/petiole/petiole/pkg/api"
)

func hear(answers ...[]byte) ([]application, error) {
	return findServers(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(slices.Concat(answers...)), io.Discard}, defaultURL)
}

func TestBadRepliesAreRefusedByName(t *testing.T) {
	none := found()
	endless := binary.LittleEndian.AppendUint32(slices.Clone(none[:len(none)-4]), 1<<31-1)
	whole := found(app("plc", "opc.tcp://plc:4840"))
	for want, answers := range map[string][][]byte{
		"does not speak OPC UA":     {[]byte("HTTP/1.1 400 Bad Request\r\n")},
		"a chunk of 4294967295":     {[]byte("ACKF\xff\xff\xff\xff")},
		`TooBusy): try\nlater`:      {frame("ERRF", 0, []byte("\x00\x00\x7d\x80\x09\x00\x00\x00try\nlater"))},
		"BadServiceUnsupported":     conversation(encode(&ua.ServiceFault{ResponseHeader: responseHeader(ua.StatusBadServiceUnsupported)})),
		"a message of type":         conversation(encode(&ua.CloseSessionResponse{ResponseHeader: responseHeader(ua.StatusOK)})),
		"malformed":                 conversation(endless),
		"cut short":                 conversation(whole[:len(whole)-1]),
		"larger than 1048576 bytes": conversation(make([]byte, 2*maxReplyBytes)),
		"lists 1001 applications":   conversation(found(slices.Repeat([]*ua.ApplicationDescription{app("a")}, 1001)...)),
	} {
		if _, err := hear(answers...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestRequestsAreWhatAnotherEncoderWrites(t *testing.T) {
	header := &ua.RequestHeader{AuthenticationToken: ua.NewTwoByteNodeID(0), TimeoutHint: uint32(replyTimeout.Milliseconds())}
	for theirs, ours := range map[ua.Request]message{
		&ua.OpenSecureChannelRequest{RequestHeader: header, SecurityMode: ua.MessageSecurityModeNone, RequestedLifetime: lifetime}: newOpenRequest(),
		&ua.FindServersRequest{RequestHeader: header, EndpointURL: defaultURL}:                                                     newFindServersRequest(defaultURL),
		&ua.CloseSecureChannelRequest{RequestHeader: header}:                                                                       newRequest(closeRequest),
	} {
		_, decoded, err := ua.DecodeService(ours)
		request, isRequest := decoded.(ua.Request)
		if err != nil || !isRequest {
			t.Fatalf("% x reads as %T: %v", ours, decoded, err)
		}
		header.Timestamp = request.Header().Timestamp
		if time.Since(header.Timestamp).Abs() > time.Hour {
			t.Errorf("the time of %T reads as %v", theirs, header.Timestamp)
		}
		want := ua.NewBuffer(nil)
		want.WriteStruct(ua.NewFourByteExpandedNodeID(0, ua.ServiceTypeID(theirs)))
		want.WriteStruct(theirs)
		if !bytes.Equal(ours, want.Bytes()) {
			t.Errorf("%T is\n% x, want\n% x", theirs, ours, want.Bytes())
		}
	}
}

func TestStatusNamesAreTheStandards(t *testing.T) {
	for code, name := range statusNames {
		if want := ua.StatusCodes[ua.StatusCode(code)].Name; "Status"+name != want {
			t.Errorf("0x%08X is called %s, want %s", code, name, want)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add(slices.Concat(conversation(found(directory(app("plc\x00", "opc.tcp://[::1]:4840/a", "https://b"))...))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		apps, _ := hear(data)
		for _, a := range apps {
			for _, at := range a.urls {
				if err := api.ValidateProperties(map[string]string{"a": a.name, "b": a.uri, "c": at.url}); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}
