package contract

import (
	"maps"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

func dismissals(annotation string) Dismissals {
	return DismissalsOf(&api.Configuration{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{DismissedAnnotation: annotation}}})
}

func TestDismissals(t *testing.T) {
	lost := api.DeviceRecord{Name: "cam", LastSeen: metav1.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)}
	for annotation, want := range map[string]bool{
		"": false, "other": false, "cam@": false, "cam@noon": false, "cam@2026-01-02T11:59:59Z": false, "cam@0001-01-01T00:00:00Z": false,
		"cam": true, "*": true, "other,\r\n cam": true, "cam@2026-01-02T13:00:00+01:00": true, "*@2026-01-03T00:00:00Z": true,
		"cam,cam@2020-01-01T00:00:00Z": true, "cam@2027-01-01T00:00:00Z cam@2020-01-01T00:00:00Z": true,
	} {
		if got := dismissals(annotation).Cover(lost); got != want {
			t.Errorf("%q: got %v", annotation, got)
		}
	}
}

func FuzzDismissalsSurviveARewrite(f *testing.F) {
	f.Add("a@2026-01-02T12:00:00+01:00, b *,c@x,@")
	f.Add("a@2026-01-02T12:00:00.5Z,b@0000-01-01T00:00:00+01:00,c@9999-12-31T23:59:59-01:00")
	f.Fuzz(func(t *testing.T, annotation string) {
		before := dismissals(annotation)
		if after := dismissals(before.String()); !maps.EqualFunc(before, after, time.Time.Equal) {
			t.Errorf("%v became %v", before, after)
		}
	})
}

func TestAServersAddressHasNoLogin(t *testing.T) {
	name, address := NameAndAddress(map[string]string{"OPCUA_APPLICATION_NAME": "Press", "OPCUA_DISCOVERY_URL": "opc.tcp://me:secret@plc:4840/a"})
	if name != "Press" || address != "plc:4840" {
		t.Errorf("got %q at %q", name, address)
	}
}
