package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// listsPerGrant bounds the lists of pod resources, which never show an init container's IDs.
const listsPerGrant = 3

// recordReader reads which pod has which ID from the kubelet's checkpoint, or else from its pod resources.
type recordReader struct {
	pluginDir string
	kubelet   *deviceplugin.PodResources
	health    *health.Monitor
	// listed stands in for a checkpoint that cannot be read.
	listed *offer.Holders
	// lists counts those since the last grant.
	lists int
}

// read adds the kubelet's records to a view.
func (r *recordReader) read(ctx context.Context, view offer.Holders, holding, awaitsRecord bool) offer.Holders {
	records, err := deviceplugin.ReadCheckpoint(r.pluginDir)
	if err == nil || errors.Is(err, fs.ErrNotExist) && !holding { // A kubelet without plugins has none.
		r.health.Set(health.Checkpoint, nil)
		view.Records, r.listed = records, nil
		return view
	}
	err = fmt.Errorf("holders are taken from lists of pod resources, which can make the kubelet give an ID to two pods: %w", err)
	if r.listed == nil || r.listed.Begun != view.Begun {
		r.lists = 0
	}
	if view.Pods != nil && (r.lists == 0 || awaitsRecord && r.lists < listsPerGrant) {
		r.lists++
		err = errors.Join(err, r.list(ctx, view))
	}
	r.health.Set(health.Checkpoint, err)
	if r.listed != nil {
		view.Begun, view.Records = r.listed.Begun, r.listed.Records
	}
	return view
}

// list asks pod resources, which name pods and not their UIDs.
func (r *recordReader) list(ctx context.Context, view offer.Holders) error {
	listing, err := r.kubelet.List(ctx)
	if err != nil {
		return err
	}
	r.listed = &offer.Holders{Begun: view.Begun}
	for uid, pod := range view.Pods {
		for _, record := range listing.Records {
			if record.Pod == pod.Key {
				record.PodUID = uid
				r.listed.Records = append(r.listed.Records, record)
			}
		}
	}
	return nil
}
