package configmap

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
)

func entry(namespace, name string, uid, capacity int) Entry {
	return Entry{
		Key: api.Key{Namespace: namespace, Name: name}, UID: types.UID(fmt.Sprint(uid)), Created: time.Unix(int64(uid), 0),
		Spec: api.ConfigurationSpec{Capacity: &capacity},
	}
}

func wantChanges(t *testing.T, changes []Change, want ...string) {
	t.Helper()
	var got []string
	for _, c := range changes {
		got = append(got, fmt.Sprintf("%s %s uid=%s capacity=%d", c.Kind, c.Entry.Key, c.Entry.UID, c.Entry.Spec.Slots()))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSnapshotYieldsWhatWasMissed(t *testing.T) {
	var m Map
	m.Replace([]Entry{entry("a", "same", 1, 1), entry("a", "edited", 2, 1), entry("a", "gone", 3, 7), entry("a", "again", 4, 1)})
	relabelled := entry("a", "same", 1, 1)
	relabelled.ResourceVersion = "99"
	wantChanges(t, m.Replace([]Entry{entry("b", "same", 6, 1), entry("a", "again", 5, 1), entry("a", "edited", 2, 3), relabelled}),
		"deleted a/gone uid=3 capacity=7",
		"deleted a/again uid=4 capacity=1",
		"changed a/edited uid=2 capacity=3",
		"added a/again uid=5 capacity=1",
		"added b/same uid=6 capacity=1")
	if got, _ := m.Get(relabelled.Key); got.ResourceVersion != "99" {
		t.Errorf("a conditional write would use the version %q", got.ResourceVersion)
	}
}

func TestEventsAreKeyedByNamespaceAndUID(t *testing.T) {
	var m Map
	m.Apply(entry("a", "x", 1, 1))
	wantChanges(t, m.Apply(entry("b", "x", 2, 1)), "added b/x uid=2 capacity=1")
	wantChanges(t, m.Apply(entry("a", "x", 3, 2)), "deleted a/x uid=1 capacity=1", "added a/x uid=3 capacity=2")
	wantChanges(t, m.Delete(api.Key{Namespace: "a", Name: "x"}, "1"))
	wantChanges(t, m.Delete(api.Key{Namespace: "a", Name: "x"}, "3"), "deleted a/x uid=3 capacity=2")
	named := entry("b", "x", 2, 1)
	named.StoredName = "akri.sh/x"
	wantChanges(t, m.Apply(named), "changed b/x uid=2 capacity=1")
}
