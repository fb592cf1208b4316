package agent

import (
	"context"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// crossCheckDeadline is short because the kubelet admits no other pod meanwhile.
const crossCheckDeadline = time.Second

func (a *Agent) pluginOptions() deviceplugin.Options {
	options := deviceplugin.Options{
		Dir:              a.options.PluginDir,
		Allocator:        allocator{a},
		Log:              a.log,
		NoInotify:        a.options.NoInotify,
		OnPanic:          func(_ string, err error) { a.panicked("device plugin", nil, err) },
		OnStatus:         func(status deviceplugin.Status) { a.health.set(checkKubelet, status.Err) },
		OnKubeletRestart: a.kubeletRestarted,
	}
	if a.cluster != nil && !a.options.NoNodePatch {
		options.OnListed = a.cluster.counts.listed
	}
	return options
}

// allocator answers the kubelet from the inventory. Only a shared device takes a call to the API server.
type allocator struct{ *Agent }

func (a allocator) Allocate(ctx context.Context, resource string, ids []string) (deviceplugin.Grant, error) {
	type outcome struct {
		grant   deviceplugin.Grant
		refusal error
		claims  []api.Key
	}
	began := time.Now()
	result, err := ask(ctx, a.Agent, func() outcome {
		grant, refusal := a.inventory.Allocate(resource, ids)
		return outcome{grant, refusal, a.inventory.Claims(resource, ids)}
	})
	if err == nil {
		err = result.refusal
	}
	if err == nil && len(result.claims) > 0 {
		err = a.claimShared(ctx, resource, ids, result.claims)
	}
	if err != nil {
		a.metrics.allocations.WithLabelValues("refused").Inc()
		a.log.Warn("refused an allocation", "resource", resource, "ids", ids, "error", err)
		return deviceplugin.Grant{}, err
	}
	a.saver.saveNow(ctx)
	a.holders.wake()
	a.metrics.allocations.WithLabelValues("granted").Inc()
	a.metrics.allocateTime.Observe(time.Since(began).Seconds())
	a.log.Info("granted", "resource", resource, "ids", ids)
	return result.grant, nil
}

func (a allocator) Prefer(ctx context.Context, resource string, available, mustInclude []string, size int) ([]string, error) {
	reoffered, err := ask(ctx, a.Agent, func() []string { return a.inventory.Reoffered(resource, available, mustInclude) })
	if err != nil {
		return nil, err
	}
	if len(reoffered) > 0 {
		a.crossCheck(ctx, resource, reoffered)
	}
	return ask(ctx, a.Agent, func() []string { return a.inventory.Prefer(resource, available, mustInclude, size) })
}

// crossCheck asks whether the holders of IDs that the kubelet offers again have really ended. Without an
// answer they are a last resort: the offer is nearly always right, and a refusal would end the pod for good.
func (a allocator) crossCheck(ctx context.Context, resource string, reoffered []string) {
	listCtx, cancel := context.WithTimeout(ctx, crossCheckDeadline)
	defer cancel()
	var listing *deviceplugin.Listing
	if answer, err := a.holders.kubelet.List(listCtx); err != nil {
		a.log.Warn("cannot check that the last holders have ended", "resource", resource, "ids", reoffered, "error", err)
	} else {
		listing = &answer
	}
	a.tell(ctx, func() {
		if disputed := a.inventory.Dispute(resource, reoffered, listing); len(disputed) > 0 {
			a.log.Warn("the kubelet offers an ID that a pod still has", "resource", resource, "ids", disputed)
		}
	})
}
