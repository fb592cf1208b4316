package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// recordDelay lets the kubelet record a grant before it is looked for, and gathers a burst of pod events.
	recordDelay = 50 * time.Millisecond
	// recordPatience outlasts an Allocate, and the kubelet's saving of it on a slow disk.
	recordPatience = 6 * time.Second
	// What is unsettled is looked at again at each pod event, and in between ever less often.
	firstRecheck, lastRecheck = 100 * time.Millisecond, 2 * time.Minute
	// staticListGap is the least time between lists for the sake of static pods without mirrors.
	staticListGap = 20 * time.Second
	// socketRecheck follows a kubelet that could not be reached.
	socketRecheck = time.Second
)

// holderWatch learns who holds what from the kubelet's checkpoint, and whether they still run from the
// API server. It does not poll pod resources, which can make the kubelet give any plugin's IDs to two pods.
type holderWatch struct {
	state   loop.Owned[*loopState]
	health  *health.Monitor
	client  *kube.Client
	records *recordReader
	kubelet *deviceplugin.PodResources
	pods    *backend.Pods
	woken   async.Signal
	// known is closed after the first look that knew the node's pods.
	known     chan struct{}
	markKnown sync.Once

	unsettled       offer.Unsettled
	staticsListedAt time.Time
	// stall is the first of the present run of failures that look like an outage.
	stall     error
	stalledAt time.Time
}

func newHolderWatch(host backend.Host, state loop.Owned[*loopState], options Options) (*holderWatch, error) {
	kubelet, err := deviceplugin.NewPodResources(options.PodResourcesDir)
	return &holderWatch{
		state: state, health: host.Health, client: host.Client, kubelet: kubelet,
		records: &recordReader{pluginDir: options.PluginDir, kubelet: kubelet, health: host.Health},
		pods:    host.Pods, woken: async.NewSignal(), known: make(chan struct{}),
	}, err
}

func (w *holderWatch) wake() { w.woken.Raise() }

func (w *holderWatch) run(ctx context.Context) {
	defer w.kubelet.Close()
	recheck := async.Backoff{Min: firstRecheck, Max: lastRecheck}
	for ctx.Err() == nil {
		unreachable := w.kubelet.Check(ctx)
		failure := w.look(ctx)
		if ctx.Err() != nil {
			return
		}
		w.health.Set(health.PodResources, unreachable)
		w.reportProof(failure)
		var again <-chan time.Time
		switch {
		case unreachable != nil:
			again = time.After(socketRecheck)
		case failure != nil:
			again = time.After(min(recheck.Next(), work.LastRetry))
		case w.unsettled != offer.Unsettled{}:
			again = time.After(recheck.Next())
		}
		select {
		case <-ctx.Done():
		case <-again:
		case <-w.woken:
			recheck.Reset()
			async.Sleep(ctx, recordDelay, nil)
		}
	}
}

// look brings the inventory's holders up to date. Its error is the API server's.
func (w *holderWatch) look(ctx context.Context) error {
	type start struct {
		mark    offer.Mark
		holding bool
	}
	begun, err := loop.Ask(ctx, w.state, func(s *loopState) start { return start{s.offers.Mark(), s.offers.Holding()} })
	if err != nil {
		return err
	}
	view := offer.Holders{Begun: begun.mark, Pods: podsOf(w.pods.Snapshot()), Patience: recordPatience}
	view = w.records.read(ctx, view, begun.holding, w.unsettled.AwaitsRecord)
	unexplained := w.apply(ctx, view)
	if view.Pods == nil {
		return nil
	}
	w.markKnown.Do(func() { close(w.known) })
	if unexplained {
		if err := w.takeOverFromAkri(ctx); err != nil {
			return err
		}
	}
	view.AllMirrored = w.unsettled.Unmirrored && w.isAllMirrored(ctx, view.Pods)
	if !w.unsettled.NeedsProof && !view.AllMirrored {
		return nil
	}
	pods, err := w.pods.ListUnfinished(ctx)
	if err != nil {
		return fmt.Errorf("no slot can be freed without this node's pods: %w", err)
	}
	// A pod that the watch still shows stays, or its record would take the slot again.
	for i := range pods {
		view.Pods[backend.KubeletUID(&pods[i])] = podOf(&pods[i])
	}
	view.Proof = true
	w.apply(ctx, view)
	return nil
}

func podOf(pod *kube.Pod) offer.Pod {
	return offer.Pod{Key: pod.Key(), Finished: pod.Finished(), Arriving: awaitsAdmission(pod), Request: pod.Request, Runs: pod.Runs}
}

// podsOf keeps a nil snapshot nil.
func podsOf(snapshot map[string]*kube.Pod) map[string]offer.Pod {
	if snapshot == nil {
		return nil
	}
	pods := make(map[string]offer.Pod, len(snapshot))
	for uid, pod := range snapshot {
		pods[uid] = podOf(pod)
	}
	return pods
}

// takeOverFromAkri searches all Instances for Akri's holds, since those lack the label that the agent's watch
// selects. It succeeds at most once, and only on a node whose pods hold IDs that nothing else explains.
func (w *holderWatch) takeOverFromAkri(ctx context.Context) error {
	instances, err := w.client.Instances().List(ctx, kube.Selector{})
	if err != nil && instances == nil { // One that cannot be decoded must not hold up the rest.
		return fmt.Errorf("pods hold devices from Akri, and only its Instances tell which: %w", err)
	}
	w.state.Tell(ctx, func(s *loopState) { s.offers.TakeOverAll(instances) })
	return nil
}

// isAllMirrored asks the kubelet whether a static pod has ended, which its checkpoint may not show for ever.
// That list can harm only a pod that is being admitted, so it waits until there is none.
func (w *holderWatch) isAllMirrored(ctx context.Context, pods map[string]offer.Pod) bool {
	if time.Since(w.staticsListedAt) < staticListGap || anyArriving(w.pods, isExtended) {
		return false
	}
	w.staticsListedAt = time.Now()
	listing, err := w.kubelet.List(ctx)
	known := map[api.Key]bool{}
	for _, pod := range pods {
		known[pod.Key] = true
	}
	return err == nil && len(listing.Pods) > 0 && !slices.ContainsFunc(listing.Pods, func(pod api.Key) bool { return !known[pod] })
}

func isExtended(resource string) bool { return strings.Contains(resource, "/") }

// apply reports whether pods hold IDs that only Akri's Instances can explain.
func (w *holderWatch) apply(ctx context.Context, view offer.Holders) (unexplained bool) {
	type outcome struct {
		unsettled   offer.Unsettled
		unexplained bool
	}
	result, _ := loop.Ask(ctx, w.state, func(s *loopState) outcome { // It fails only at shutdown, or by a panic that has been reported.
		unsettled := s.offers.SetHolders(view)
		if s.specs.NoteApplied(s.offers, s.offers.SpecNames()) {
			s.offers.NoteIgnoredSpecs(view.Pods)
		}
		return outcome{unsettled, s.offers.NeedsTakeover()}
	})
	w.unsettled = result.unsettled
	return result.unexplained
}

// reportProof keeps quiet about an outage until the probe has had time to find it.
func (w *holderWatch) reportProof(failure error) {
	switch {
	case !work.IsOutage(failure):
		w.stall = nil
		w.health.Set(health.Release, failure)
	case w.stall == nil:
		w.stall, w.stalledAt = failure, time.Now()
	case time.Since(w.stalledAt) > work.StallTime:
		w.health.SetUnlessOutage(health.Release, w.stall)
	}
}
