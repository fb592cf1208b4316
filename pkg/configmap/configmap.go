// Package configmap keeps Configurations by namespace and name, and tells what changed.
package configmap

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
)

// Entry is one Configuration, with all that handling its deletion needs.
type Entry struct {
	Key             api.Key
	UID             types.UID
	Created         time.Time
	Generation      int64
	ResourceVersion string
	Spec            api.ConfigurationSpec
	// StoredName is status.resourceName.
	StoredName string
	// ListInForce and ListLapsed are the controller's verdict on spec.allowedNamespaces, if it has one.
	ListInForce, ListLapsed bool
	// Unreadable says why the object could not be decoded. Spec is then empty.
	Unreadable string
}

// sameAs ignores the resource version, which also moves for labels and for other status fields.
func (e *Entry) sameAs(other *Entry) bool {
	return e.Generation == other.Generation && e.StoredName == other.StoredName &&
		e.ListInForce == other.ListInForce && e.ListLapsed == other.ListLapsed &&
		e.Unreadable == other.Unreadable && reflect.DeepEqual(e.Spec, other.Spec)
}

// Kind is the kind of a Change.
type Kind string

// The kinds of Change. A Configuration that was deleted and created again gives Deleted, then Added.
const (
	Added   Kind = "added"
	Changed Kind = "changed"
	Deleted Kind = "deleted"
)

// Change is one difference. For Deleted, Entry is the last that was known.
type Change struct {
	Kind  Kind
	Entry Entry
}

// Map holds the known Configurations. The zero value is empty. It is not safe for concurrent use.
type Map struct {
	entries map[api.Key]Entry
}

// Get returns the entry for key.
func (m *Map) Get(key api.Key) (Entry, bool) {
	entry, found := m.entries[key]
	return entry, found
}

// All returns the entries, oldest first.
func (m *Map) All() []Entry { return slices.SortedFunc(maps.Values(m.entries), byAge) }

// Apply stores entry.
func (m *Map) Apply(entry Entry) []Change {
	if m.entries == nil {
		m.entries = map[api.Key]Entry{}
	}
	old, found := m.entries[entry.Key]
	m.entries[entry.Key] = entry
	switch {
	case !found:
		return []Change{{Added, entry}}
	case old.UID != entry.UID:
		return []Change{{Deleted, old}, {Added, entry}}
	case !old.sameAs(&entry):
		return []Change{{Changed, entry}}
	}
	return nil
}

// Delete removes the entry for key, unless a later object has taken its place.
func (m *Map) Delete(key api.Key, uid types.UID) []Change {
	old, found := m.entries[key]
	if !found || old.UID != uid {
		return nil
	}
	delete(m.entries, key)
	return []Change{{Deleted, old}}
}

// Replace makes snapshot the whole content. Deletions come first, then the rest from oldest to
// newest, which is the order in which a watch that missed nothing would have freed and taken names.
func (m *Map) Replace(snapshot []Entry) []Change {
	uids := make(map[api.Key]types.UID, len(snapshot))
	for i := range snapshot {
		uids[snapshot[i].Key] = snapshot[i].UID
	}
	var changes []Change
	for _, old := range m.All() {
		if uid, found := uids[old.Key]; !found || uid != old.UID {
			changes = append(changes, m.Delete(old.Key, old.UID)...)
		}
	}
	for _, entry := range slices.SortedFunc(slices.Values(snapshot), byAge) {
		changes = append(changes, m.Apply(entry)...)
	}
	return changes
}

func byAge(a, b Entry) int {
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID))
}
