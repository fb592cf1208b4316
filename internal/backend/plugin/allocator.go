package plugin

import (
	"context"
	"time"

	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

const (
	// crossCheckDeadline and firstScanWait are short because the kubelet admits no other pod meanwhile.
	crossCheckDeadline = time.Second
	firstScanWait      = 2 * time.Second
	firstScanPoll      = 20 * time.Millisecond
)

// allocator answers the kubelet. Only a shared device takes a call to the API server.
type allocator struct {
	host    backend.Host
	state   loop.Owned[*loopState]
	holders *holderWatch
	granted async.Signal
}

func (a *allocator) Allocate(ctx context.Context, resource string, ids []string) (deviceplugin.Grant, error) {
	began := time.Now()
	grant, err := a.grant(ctx, resource, ids)
	if err != nil {
		a.host.OnAllocate(time.Since(began), err)
		a.host.Log.Warn("refused an allocation", "resource", resource, "ids", ids, "error", err)
		return deviceplugin.Grant{}, err
	}
	a.host.SaveNow(ctx)
	a.holders.wake()
	a.granted.Raise()
	a.host.OnAllocate(time.Since(began), nil)
	a.host.Log.Info("granted", "resource", resource, "ids", ids)
	return grant, nil
}

// decision is the main loop's part of an Allocate.
type decision struct {
	premature bool
	grant     deviceplugin.Grant
	refusal   error
	claims    []api.Key
}

func (a *allocator) grant(ctx context.Context, resource string, ids []string) (deviceplugin.Grant, error) {
	result, err := a.decide(ctx, resource, ids)
	if err == nil {
		err = result.refusal
	}
	if err == nil && len(result.claims) > 0 {
		err = a.claim(ctx, resource, ids, result.claims)
	}
	return result.grant, err
}

// decide waits for a device's first scan, since a refusal would end the pod for good.
func (a *allocator) decide(ctx context.Context, resource string, ids []string) (decision, error) {
	giveUp := time.Now().Add(firstScanWait)
	for {
		result, err := loop.Ask(ctx, a.state, func(s *loopState) decision {
			if s.offers.IsPremature(resource, ids) && time.Now().Before(giveUp) {
				return decision{premature: true}
			}
			grant, refusal := s.offers.Allocate(resource, ids)
			return decision{grant: grant, refusal: refusal, claims: s.offers.Claims(resource, ids)}
		})
		if !result.premature {
			return result, err
		}
		async.Sleep(ctx, firstScanPoll, nil)
	}
}

// claim completes a grant of shared devices with a conditional write to each one's Instance.
func (a *allocator) claim(ctx context.Context, resource string, ids []string, devices []api.Key) error {
	err := a.host.ClaimAll(ctx, devices)
	// The inventory must learn the outcome even if the kubelet has stopped waiting.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backend.ClaimDeadline)
	defer cancel()
	return a.state.Try(ctx, func(s *loopState) error {
		if err == nil {
			err = s.offers.Confirm(resource, ids)
		}
		if err != nil {
			s.offers.Revoke(resource, ids, err)
		}
		return err
	})
}

func (a *allocator) Prefer(ctx context.Context, resource string, available, mustInclude []string, size int) ([]string, error) {
	reoffered, err := loop.Ask(ctx, a.state, func(s *loopState) []string { return s.offers.Reoffered(resource, available, mustInclude) })
	if err != nil {
		return nil, err
	}
	if len(reoffered) > 0 {
		a.crossCheck(ctx, resource, reoffered)
	}
	return loop.Ask(ctx, a.state, func(s *loopState) []string { return s.offers.Prefer(resource, available, mustInclude, size) })
}

// crossCheck asks whether the holders of IDs that the kubelet offers again have really ended. Without an
// answer they are a last resort: the offer is nearly always right, and a refusal would end the pod for good.
func (a *allocator) crossCheck(ctx context.Context, resource string, reoffered []string) {
	listCtx, cancel := context.WithTimeout(ctx, crossCheckDeadline)
	defer cancel()
	var listing *deviceplugin.Listing
	if answer, err := a.holders.kubelet.List(listCtx); err != nil {
		a.host.Log.Warn("cannot check that the last holders have ended", "resource", resource, "ids", reoffered, "error", err)
	} else {
		listing = &answer
	}
	a.state.Tell(ctx, func(s *loopState) {
		if disputed := s.offers.Dispute(resource, reoffered, listing); len(disputed) > 0 {
			a.host.Log.Warn("the kubelet offers an ID that a pod still has", "resource", resource, "ids", disputed)
		}
	})
}
