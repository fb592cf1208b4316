package kube

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/petiole/petiole/pkg/api"
)

func TestPodRequest(t *testing.T) {
	plain := func(count string) string {
		return `{"resources":{"limits":{"akri.sh/a":"` + count + `","cpu":"100m"}}}`
	}
	sidecar := func(count string) string { return `{"restartPolicy":"Always",` + plain(count)[1:] }
	for _, c := range []struct {
		init, containers []string
		want             int
	}{
		{nil, []string{`{}`, `{"resources":null}`}, 0},
		{nil, []string{plain("1"), plain("2")}, 3},
		{nil, []string{`{"resources":{"requests":{"akri.sh/a":2}}}`}, 2},
		{nil, []string{plain("1k")}, 1000},
		{nil, []string{plain("9E"), plain("9E")}, 1<<31 - 1},
		{[]string{plain("1"), plain("1")}, []string{plain("1")}, 1},
		{[]string{plain("3")}, []string{plain("1")}, 3},
		{[]string{sidecar("1")}, []string{plain("1")}, 2},
		{[]string{sidecar("1"), plain("3")}, []string{plain("1")}, 4},
		{[]string{plain("3"), sidecar("1")}, []string{plain("1")}, 3},
	} {
		document := fmt.Sprintf(`{"metadata":{"name":"p"},"spec":{"initContainers":[%s],"containers":[%s]}}`,
			strings.Join(c.init, ","), strings.Join(c.containers, ","))
		item := decodeItem[Pod]([]byte(document))
		if item.Err != nil {
			t.Fatal(item.Err)
		}
		equal(t, document, item.Object.Request("akri.sh/a"), c.want)
	}
}

func TestPodFinished(t *testing.T) {
	for phase, want := range map[string]bool{"": false, "Pending": false, "Running": false, "Unknown": false, "Succeeded": true, "Failed": true} {
		equal(t, phase, Pod{Status: PodStatus{Phase: phase}}.Finished(), want)
	}
}

func TestBadMetadataLeavesTheRest(t *testing.T) {
	item := decodeItem[api.Instance]([]byte(`{"metadata":{"creationTimestamp":"soon","labels":7,"name":"a","uid":"u"}}`))
	if item.Err == nil || item.Meta.Name != "a" || item.Meta.UID != "u" {
		t.Errorf("got %+v", item)
	}
}

func TestAnEndlessObjectIsRefused(t *testing.T) {
	_, err := decodeEvent[Node](newDecoder(strings.NewReader(`{"object":` + strings.Repeat(" ", maxObjectBytes))))
	equal(t, "too large", errors.Is(err, errTooLarge), true)
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"type":"ADDED","object":{"metadata":{"name":"a","resourceVersion":"1"},"spec":{"capacity":1}}}`))
	f.Add([]byte(`{"kind":"List","items":[` + undecodable + `],"metadata":{"resourceVersion":"1"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		page, err := decodePage(newDecoder(bytes.NewReader(data)), func(raw []byte) {
			item := decodeItem[api.Configuration](raw)
			equal(t, "has an object", item.Object != nil, item.Err == nil)
		})
		if err == nil && page.ResourceVersion == "" {
			t.Error("a page without a version")
		}
		event, err := decodeEvent[api.Configuration](newDecoder(bytes.NewReader(data)))
		if err == nil && event.Item.Meta.ResourceVersion == "" {
			t.Error("an event without a version")
		}
	})
}
