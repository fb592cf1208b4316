package controller

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	statusWorkers = 2
	// Every agent's watch gets each status write.
	statusBurst, statusInterval = 5, 2 * time.Second
	// More nodes also change the counts more often, so that traffic would grow with their square. A
	// write that brings no new verdict therefore waits this long for each agent.
	countsPerAgent = 20 * time.Millisecond
)

// statusWriter writes the Configurations' status, at a slower pace than that of the passes.
type statusWriter struct {
	queue          *work.Queue[api.Key]
	api            kube.Resource[api.Configuration]
	clock          *view.Clock
	configurations *view.Store[api.Configuration]
	countAgents    func() int

	mu     sync.Mutex
	wanted map[api.Key]*wantedStatus
}

type wantedStatus struct {
	uid     types.UID
	summary atomic.Pointer[api.Summary]
	// writtenAt belongs to the queue's worker.
	writtenAt time.Time
}

// set says what status a Configuration should have. A nil config forgets the key.
func (w *statusWriter) set(key api.Key, config *api.Configuration, summary *api.Summary) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if config == nil {
		delete(w.wanted, key)
		return
	}
	if w.wanted[key] == nil || w.wanted[key].uid != config.UID {
		w.wanted[key] = &wantedStatus{uid: config.UID}
	}
	w.wanted[key].summary.Store(summary)
	if !equality.Semantic.DeepEqual(*summary, config.Status.Summary) {
		w.queue.Add(key)
	}
}

func (w *statusWriter) write(ctx context.Context, key api.Key) (wrote bool, err error) {
	configs := w.configurations.Group(key)
	w.mu.Lock()
	wanted := w.wanted[key]
	w.mu.Unlock()
	// Once the clock runs again, the next pass asks anew.
	if wanted == nil || len(configs) == 0 || wanted.uid != configs[0].UID || !w.clock.Running() {
		return false, nil
	}
	config, summary := configs[0], wanted.summary.Load()
	if equality.Semantic.DeepEqual(*summary, config.Status.Summary) {
		return false, nil
	}
	wait := time.Duration(w.countAgents())*countsPerAgent - time.Since(wanted.writtenAt)
	if wait > 0 && slices.EqualFunc(summary.Conditions, config.Status.Conditions, sameVerdict) {
		w.queue.AddAfter(key, wait)
		return false, nil
	}
	wanted.writtenAt = time.Now()
	return true, patchSummary(ctx, w.api, config, summary)
}

func sameVerdict(a, b metav1.Condition) bool {
	return a.Type == b.Type && a.Status == b.Status && a.Reason == b.Reason && a.ObservedGeneration == b.ObservedGeneration
}

func patchSummary(ctx context.Context, resource kube.Resource[api.Configuration], config *api.Configuration, summary *api.Summary) error {
	// The outer fields are written even as null, which removes what is no longer true.
	status := struct {
		*api.Summary
		DeviceClassName *string            `json:"deviceClassName"`
		LostDevices     []api.DeviceRecord `json:"lostDevices"`
		KnownDevices    []api.DeviceRecord `json:"knownDevices"`
	}{Summary: summary, LostDevices: summary.LostDevices, KnownDevices: summary.KnownDevices}
	if summary.DeviceClassName != "" {
		status.DeviceClassName = &summary.DeviceClassName
	}
	patch := kube.Object{"metadata": kube.Object{"uid": config.UID}, "status": status}.JSON()
	err := resource.MergePatch(ctx, config.Key(), patch, "status")
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
