package kube

import (
	"context"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
)

// lastChange is the latest change that a watch has delivered. A restore of storage loses the end of
// history, so if it loses any change it loses this one, however soon the version catches up.
type lastChange struct {
	key   api.Key
	state objectState
}

// objectState is zero for an object that does not exist.
type objectState struct {
	uid     types.UID
	version string
}

func stateOf(meta metav1.ObjectMeta) objectState { return objectState{meta.UID, meta.ResourceVersion} }

// lastChangeIn returns nil for an empty snapshot.
func lastChangeIn[T any](event Event[T]) *lastChange {
	latest := &event.Item.Meta
	for i := range event.Snapshot {
		if meta := &event.Snapshot[i].Meta; parseVersion(meta.ResourceVersion) >= parseVersion(latest.ResourceVersion) {
			latest = meta
		}
	}
	if latest.Name == "" {
		return nil
	}
	w := &lastChange{key: api.Key{Namespace: latest.Namespace, Name: latest.Name}}
	if event.Kind != Deleted {
		w.state = stateOf(*latest)
	}
	return w
}

// restoreCheck makes the probe's read, and finds out from it whether storage was restored under
// watches that stayed open. No server tells them.
type restoreCheck struct {
	client  *Client
	version uint64
	// mismatch is a change with which storage disagreed at mismatchAt.
	mismatch   *lastChange
	mismatchAt time.Time
}

// read is a consistent list of one Configuration.
func (r *restoreCheck) read(ctx context.Context) error {
	gvr := r.client.Configurations().gvr
	// Taken first: a consistent read is at least as new as all that was seen before it began.
	floor, latest := r.client.watches.progress(gvr)
	floor = max(floor, r.version)
	call := request{verb: verbList, gvr: gvr, query: url.Values{"limit": {"1"}}, accept: acceptMetadataList}
	if latest != nil {
		call.key.Namespace = latest.key.Namespace
		call.query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", latest.key.Name).String())
	}
	var stored objectState
	page, err := r.client.listPage(ctx, call, func(raw []byte) { stored = stateOf(decodeMeta(raw)) })
	if err != nil {
		return explain(gvr, err)
	}
	r.version = parseVersion(page.ResourceVersion)
	if r.version != 0 && r.version < floor {
		r.client.log.Warn("the API server's storage has gone back in time; listing everything again", "from", floor, "to", r.version)
		r.client.watches.restartOlderThan(time.Now())
	} else if latest != nil && latest.state != stored && latest != r.mismatch {
		r.mismatch, r.mismatchAt = latest, time.Now()
	}
	return nil
}

// confirm restarts the watches if a mismatch has lasted, so that no late event can explain it.
func (r *restoreCheck) confirm() {
	if r.mismatch == nil || time.Since(r.mismatchAt) < retryMax {
		return
	}
	if _, latest := r.client.watches.progress(r.client.Configurations().gvr); latest == r.mismatch {
		r.client.log.Warn("the API server's storage contradicts a watch; listing everything again", "configuration", latest.key.String())
		r.client.watches.restartOlderThan(time.Now())
	}
	r.mismatch = nil
}
