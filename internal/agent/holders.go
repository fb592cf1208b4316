package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

const (
	// recordDelay lets the kubelet record a grant before it is looked for, and gathers a burst of pod events.
	recordDelay = 50 * time.Millisecond
	// recordPatience outlasts an Allocate, and the kubelet's saving of it on a slow disk.
	recordPatience = 6 * time.Second
	// listsPerGrant bounds the lists of pod resources, which never show an init container's IDs.
	listsPerGrant = 3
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
	agent   *Agent
	kubelet *deviceplugin.PodResources
	pods    *podWatch
	woken   async.Signal
	// asked is closed after the first look that knew the node's pods.
	asked     chan struct{}
	markAsked sync.Once

	unsettled inventory.Unsettled
	// listed stands in for a checkpoint that cannot be read.
	listed *inventory.Holders
	// lists counts those since the last grant.
	lists           int
	staticsListedAt time.Time
	// stall is the first of the present run of failures that look like an outage.
	stall     error
	stalledAt time.Time
}

func newHolderWatch(a *Agent) (*holderWatch, error) {
	kubelet, err := deviceplugin.NewPodResources(a.options.PodResourcesDir)
	return &holderWatch{agent: a, kubelet: kubelet, pods: &podWatch{agent: a}, woken: async.NewSignal(), asked: make(chan struct{})}, err
}

func (w *holderWatch) wake() { w.woken.Raise() }

// restore runs before the main loop. The saved answers tell which links and specs the held devices need.
func (w *holderWatch) restore() {
	inv := w.agent.inventory
	records, err := deviceplugin.ReadCheckpoint(w.agent.options.PluginDir)
	if err != nil {
		inv.AssumeAnswers() // The first look reports it.
		return
	}
	inv.SetHolders(inventory.Holders{Begun: inv.Mark(), Records: records})
}

func (w *holderWatch) run(ctx context.Context) {
	defer w.kubelet.Close()
	recheck := async.Backoff{Min: firstRecheck, Max: lastRecheck}
	for ctx.Err() == nil {
		unreachable := w.kubelet.Check(ctx)
		failure := w.look(ctx)
		if ctx.Err() != nil {
			return
		}
		w.agent.health.set(checkPodResources, unreachable)
		w.reportProof(failure)
		var again <-chan time.Time
		switch {
		case unreachable != nil:
			again = time.After(socketRecheck)
		case failure != nil:
			again = time.After(min(recheck.Next(), work.LastRetry))
		case w.unsettled != inventory.Unsettled{}:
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
	a := w.agent
	var begun inventory.Mark
	var holding bool
	a.tell(ctx, func() { begun, holding = a.inventory.Mark(), a.inventory.Holding() })
	view := w.read(ctx, inventory.Holders{Begun: begun, Pods: w.pods.snapshot(), Patience: recordPatience}, holding)
	unexplained := w.apply(ctx, view)
	if view.Pods == nil {
		return nil
	}
	w.markAsked.Do(func() { close(w.asked) })
	if unexplained {
		if err := w.inheritAll(ctx); err != nil {
			return err
		}
	}
	view.AllMirrored = w.unsettled.Unmirrored && w.isAllMirrored(ctx, view.Pods)
	if !w.unsettled.NeedsProof && !view.AllMirrored {
		return nil
	}
	pods, err := a.unfinishedPods(ctx)
	if err != nil {
		return fmt.Errorf("no slot can be freed without this node's pods: %w", err)
	}
	// A pod that the watch still shows stays, or its record would take the slot again.
	for i := range pods {
		view.Pods[kubeletUID(&pods[i])] = podOf(&pods[i])
	}
	view.Proof = true
	w.apply(ctx, view)
	return nil
}

// isAllMirrored asks the kubelet whether a static pod has ended, which its checkpoint may not show for ever.
// That list can harm only a pod that is being admitted, so it waits until there is none.
func (w *holderWatch) isAllMirrored(ctx context.Context, pods map[string]inventory.Pod) bool {
	if time.Since(w.staticsListedAt) < staticListGap || w.pods.anyArriving(isExtended) {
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
func (w *holderWatch) apply(ctx context.Context, view inventory.Holders) (unexplained bool) {
	a := w.agent
	type outcome struct {
		unsettled   inventory.Unsettled
		unexplained bool
	}
	result, _ := ask(ctx, a, func() outcome { // It fails only at shutdown, or by a panic that has been reported.
		unsettled := a.inventory.SetHolders(view)
		a.specs.noteStarts(view.Pods)
		return outcome{unsettled, a.inventory.NeedsInheritance()}
	})
	w.unsettled = result.unsettled
	return result.unexplained
}

// read adds the kubelet's records to a view.
func (w *holderWatch) read(ctx context.Context, view inventory.Holders, holding bool) inventory.Holders {
	records, err := deviceplugin.ReadCheckpoint(w.agent.options.PluginDir)
	if err == nil || errors.Is(err, fs.ErrNotExist) && !holding { // A kubelet without plugins has none.
		w.agent.health.set(checkCheckpoint, nil)
		view.Records, w.listed = records, nil
		return view
	}
	err = fmt.Errorf("holders are taken from lists of pod resources, which can make the kubelet give an ID to two pods: %w", err)
	if w.listed == nil || w.listed.Begun != view.Begun {
		w.lists = 0
	}
	if view.Pods != nil && (w.lists == 0 || w.unsettled.AwaitsRecord && w.lists < listsPerGrant) {
		w.lists++
		err = errors.Join(err, w.list(ctx, view))
	}
	w.agent.health.set(checkCheckpoint, err)
	if w.listed != nil {
		view.Begun, view.Records = w.listed.Begun, w.listed.Records
	}
	return view
}

// list asks pod resources, which name pods and not their UIDs.
func (w *holderWatch) list(ctx context.Context, view inventory.Holders) error {
	listing, err := w.kubelet.List(ctx)
	if err != nil {
		return err
	}
	w.listed = &inventory.Holders{Begun: view.Begun}
	for uid, pod := range view.Pods {
		for _, record := range listing.Records {
			if record.Pod == pod.Key {
				record.PodUID = uid
				w.listed.Records = append(w.listed.Records, record)
			}
		}
	}
	return nil
}

// reportProof keeps quiet about an outage until the probe has had time to find it.
func (w *holderWatch) reportProof(failure error) {
	switch {
	case !work.IsOutage(failure):
		w.stall = nil
		w.agent.health.set(checkRelease, failure)
	case w.stall == nil:
		w.stall, w.stalledAt = failure, time.Now()
	case time.Since(w.stalledAt) > work.StallTime:
		w.agent.setAPICheck(checkRelease, w.stall)
	}
}
