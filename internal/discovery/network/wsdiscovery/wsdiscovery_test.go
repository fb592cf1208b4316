package wsdiscovery

import (
	"encoding/xml"
	"reflect"
	"strings"
	"testing"
)

const hello = `<e:Envelope xmlns:e="http://www.w3.org/2003/05/soap-envelope" xmlns:n="urn:outer"><e:Body>
<Hello xmlns="` + namespace2005 + `"><EndpointReference><Address> URN:uuid:AB </Address></EndpointReference>
<Types xmlns:n="urn:inner">n:One m:Two</Types><Scopes>a b</Scopes><XAddrs>http://x
http://y</XAddrs></Hello></e:Body></e:Envelope>`

func TestParse(t *testing.T) {
	want := Message{Kind: Hello, Targets: []Target{{
		Endpoint: "ab", Types: []xml.Name{{Space: "urn:inner", Local: "One"}, {Local: "Two"}}, Scopes: "a b", XAddrs: []string{"http://x", "http://y"},
	}}}
	if got, err := Parse([]byte(hello)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, other := range []string{string(Probe("p", xml.Name{Space: "urn:p", Local: "T"})), strings.ReplaceAll(hello, namespace2005, "urn:else")} {
		if got, err := Parse([]byte(other)); err != nil || got.Kind != Other {
			t.Errorf("got %+v, %v for %s", got, err, other)
		}
	}
	for _, bad := range []string{
		"", "<html></html>", "<Envelope/>", hello[:200],
		strings.Replace(hello, "a b", strings.Repeat("<a>", 40), 1), strings.Replace(hello, "a b", strings.Repeat("<a/>", 5000), 1),
	} {
		if _, err := Parse([]byte(bad)); err == nil {
			t.Errorf("no error for %.300s", bad)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(hello))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := Parse(data); (err != nil || got.Kind == Other) && got.Targets != nil {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestMemoIgnoresOnlyTheHeader(t *testing.T) {
	var memo Memo
	parse := func(id, endpoint string) *Target {
		message, err := memo.Parse([]byte(strings.NewReplacer("<e:Body>", "<e:Header>"+id+"</e:Header><e:Body>", "AB", endpoint).Replace(hello)))
		if err != nil || message.Targets[0].Endpoint != endpoint {
			t.Fatalf("got %+v, %v", message, err)
		}
		return &message.Targets[0]
	}
	first := parse("1", "a")
	parse("1", "b")
	memo.Age()
	if parse("2", "a") != first {
		t.Error("an equal body was read again")
	}
	memo.Age()
	memo.Age()
	if parse("3", "a") == first {
		t.Error("a body was kept for ever")
	}
}
