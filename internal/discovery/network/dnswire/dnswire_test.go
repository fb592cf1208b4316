package dnswire

import (
	"net/netip"
	"reflect"
	"strconv"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// response has a PTR, a compressed SRV, an A that is too short, an NSEC, a TXT and an A.
const response = "\x00\x00\x84\x00\x00\x00\x00\x02\x00\x00\x00\x04" +
	"\x04_ipp\x04_tcp\x05local\x00" + "\x00\x0c\x00\x01\x00\x00\x11\x94\x00\x07" + "\x04v1.2\xc0\x0c" +
	"\xc0\x27" + "\x00\x21\x80\x01\x00\x00\x00\x78\x00\x0a" + "\x00\x00\x00\x00\x02\x77\x01h\xc0\x16" +
	"\xc0\x40" + "\x00\x01\x80\x01\x00\x00\x00\x78\x00\x01" + "\x01" +
	"\xc0\x40" + "\x00\x2f\x80\x01\x00\x00\x00\x78\x00\x00" +
	"\xc0\x27" + "\x00\x10\x80\x01\x00\x00\x00\x00\x00\x06" + "\x03a=b\x09c" +
	"\xc0\x40" + "\x00\x01\x00\x01\x00\x00\x00\x78\x00\x04" + "\xc0\x00\x02\x0a"

func TestParseResponse(t *testing.T) {
	instance, host := NewName("v1.2", "_ipp", "_tcp", "local"), NewName("h", "local")
	want := []Record{
		{Name: NewName("_ipp", "_tcp", "local"), Type: PTR, TTL: 4500, Data: Data{Target: instance}},
		{Name: instance, Type: SRV, TTL: 120, Flush: true, Data: Data{Target: host, Port: 631}},
		{Name: instance, Type: TXT, Flush: true, Data: Data{Text: "\x03a=b\x09c"}},
		{Name: host, Type: A, TTL: 120, Data: Data{Address: netip.MustParseAddr("192.0.2.10")}},
	}
	if got, err := ParseResponse([]byte(response)); err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(got[2].Strings(), []string{"a=b"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := ParseResponse([]byte(response[:len(response)-1])); err == nil || len(got) != 3 {
		t.Errorf("cut short: got %+v, %v", got, err)
	}
	if _, err := ParseResponse([]byte(response[:12] + "\xc0\x0c")); err == nil {
		t.Error("a loop gave no error")
	}
	if got := NewName("a.b\\ é\n\xff", "local").String(); got != `a\.b\\ é\010\255.local` {
		t.Errorf("got %s", got)
	}
}

func TestAnotherParserReadsLongQueries(t *testing.T) {
	browsed := NewName("_ipp", "_tcp", "local")
	var known []Record
	for i := range 500 {
		known = append(known, Record{Name: browsed, TTL: 70000, Data: Data{Target: NewName("unit "+strconv.Itoa(i)) + browsed}})
	}
	messages, count := Queries([]Question{{browsed, PTR}}, known), 0
	for i, message := range messages {
		var got dnsmessage.Message
		if err := got.Unpack(message); err != nil || len(message) > maxQueryBytes || got.Truncated != (i < len(messages)-1) || (len(got.Questions) == 1) != (i == 0) {
			t.Fatalf("message %d: %v, %v", i, got.Header, err)
		}
		for _, answer := range got.Answers {
			if name := answer.Body.(*dnsmessage.PTRResource).PTR.String(); name != known[count].Target.String()+"." || answer.Header.TTL != 70000 {
				t.Fatalf("answer %d is %v", count, answer)
			}
			count++
		}
		if records, _ := ParseResponse(message); records != nil {
			t.Error("a query's known answers were taken for a response")
		}
	}
	if count != len(known) {
		t.Errorf("%d answers", count)
	}
}

func FuzzParseResponse(f *testing.F) {
	f.Add([]byte(response))
	f.Fuzz(func(t *testing.T, message []byte) {
		records, _ := ParseResponse(message)
		for _, r := range records {
			if len(r.Name) > maxNameBytes || len(r.Strings()) > len(r.Text) || (r.Target.String() == "") != (r.Target == "") {
				t.Errorf("got %+v", r)
			}
		}
	})
}
