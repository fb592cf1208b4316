package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	drav1 "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// After a refusal the kubelet tries again only in 60 to 90 s, so Prepare waits for what may pass, such as the
	// last holder's release on another node. That delays no other pod. The kubelet itself gives up after 45 s.
	preparePatience           = 30 * time.Second
	firstAttempt, lastAttempt = 10 * time.Millisecond, time.Second
)

var (
	errReplaced = errors.New("the ResourceClaim has been replaced")
	errNoPod    = errors.New("the ResourceClaim is reserved for no unfinished pod of this node")
)

// preparer answers the kubelet.
type preparer struct {
	drav1.UnimplementedDRAPluginServer
	host  backend.Host
	state loop.Owned[*loopState]
	// granting keeps one pod's tentative holds out of another's write to an Instance.
	granting sync.Mutex
}

func referenceTo(claim *drav1.Claim) stored.Reference {
	return stored.Reference{Namespace: claim.GetNamespace(), Name: claim.GetName(), UID: types.UID(claim.GetUid())}
}

func (p *preparer) NodePrepareResources(ctx context.Context, request *drav1.NodePrepareResourcesRequest,
) (*drav1.NodePrepareResourcesResponse, error) {
	response := &drav1.NodePrepareResourcesResponse{Claims: map[string]*drav1.NodePrepareResourceResponse{}}
	began := time.Now()
	for _, claim := range request.GetClaims() {
		var record stored.ResourceClaim
		err := async.Guard(func() (err error) {
			record, err = p.prepare(ctx, referenceTo(claim), began.Add(preparePatience))
			return err
		})
		p.host.SaveNow(ctx)
		p.host.OnAllocate(time.Since(began), err)
		log := p.host.Log.With("resourceClaim", claim.GetNamespace()+"/"+claim.GetName())
		if err == nil {
			log.Info("prepared")
			response.Claims[claim.GetUid()] = answerFor(record)
			continue
		}
		if async.Panicked(err) != nil {
			p.host.Health.Panicked("DRA driver", nil, err)
		}
		log.Warn("refused to prepare", "error", err)
		response.Claims[claim.GetUid()] = &drav1.NodePrepareResourceResponse{Error: err.Error()}
	}
	return response, nil
}

// answerFor names each request's CDI device with its first slot. A runtime would apply a repeated one twice.
func answerFor(record stored.ResourceClaim) *drav1.NodePrepareResourceResponse {
	answer := &drav1.NodePrepareResourceResponse{}
	for i, request := range record.Requests {
		specs := []string{cdi.Kind + "=" + ledger.SpecName(record.UID, i)}
		for _, slot := range request.Slots {
			device := &drav1.Device{RequestNames: []string{request.Name}, PoolName: slot.Pool, DeviceName: slot.Name, CdiDeviceIds: specs}
			answer.Devices, specs = append(answer.Devices, device), nil
		}
	}
	return answer
}

func (p *preparer) prepare(ctx context.Context, reference stored.Reference, giveUpAt time.Time) (record stored.ResourceClaim, err error) {
	type known struct {
		record   stored.ResourceClaim
		prepared bool
	}
	saved, err := loop.Ask(ctx, p.state, func(s *loopState) (k known) {
		k.record, k.prepared = s.ledger.Asked(reference)
		return k
	})
	if err != nil || saved.prepared {
		return saved.record, err
	}
	if p.host.Client == nil {
		return record, errors.New("the early unit prepares only what it has prepared before for the same pod; the DaemonSet's agent will")
	}
	var claim *pool.ResourceClaim
	for retry := (async.Backoff{Min: firstAttempt, Max: lastAttempt}); ; {
		if claim == nil {
			claim, err = p.fetch(ctx, reference)
		}
		if claim != nil {
			record, err = p.grant(ctx, claim)
		}
		final := err == nil || async.Panicked(err) != nil || errors.Is(err, ledger.ErrForbidden) || claim == nil && isGone(err)
		if final || time.Now().After(giveUpAt) || !async.Sleep(ctx, retry.Next(), nil) {
			return record, err
		}
	}
}

func (p *preparer) fetch(ctx context.Context, reference stored.Reference) (*pool.ResourceClaim, error) {
	claim, err := pool.ResourceClaims(p.host.Client).Get(ctx, api.ResourceClaimReference(reference).Key())
	if err != nil {
		return nil, fmt.Errorf("reading the ResourceClaim: %w", err)
	}
	if claim.UID != reference.UID {
		return nil, errReplaced
	}
	return claim, nil
}

// isGone takes an error of fetch.
func isGone(err error) bool { return apierrors.IsNotFound(err) || errors.Is(err, errReplaced) }

// podOf returns the pod of this node for which a ResourceClaim is reserved, or nil.
func (p *preparer) podOf(claim *pool.ResourceClaim) *kube.Pod {
	pods := p.host.Pods.Snapshot()
	for _, consumer := range claim.Status.ReservedFor {
		if pod := pods[string(consumer.UID)]; pod != nil && !pod.Finished() {
			return pod
		}
	}
	return nil
}

// recordOf reads what the scheduler has allocated.
func recordOf(claim *pool.ResourceClaim, pod *kube.Pod) (stored.ResourceClaim, error) {
	record := stored.ResourceClaim{
		Reference: stored.Reference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}, PodUID: pod.UID,
		OwnedByPod: slices.ContainsFunc(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == pod.UID }),
	}
	// The admission policy refuses both of these, so that such pods take no slot from others.
	if pods := len(claim.Status.ReservedFor); pods > 1 {
		return record, fmt.Errorf("%w: %d pods share the ResourceClaim, which would bypass the capacity; use a ResourceClaimTemplate",
			ledger.ErrForbidden, pods)
	}
	for _, result := range claim.Results() {
		if result.AdminAccess {
			return record, fmt.Errorf("%w: admin access would bypass the capacity", ledger.ErrForbidden)
		}
		name, _, _ := strings.Cut(result.Request, "/")
		at := slices.IndexFunc(record.Requests, func(request stored.Request) bool { return request.Name == name })
		if at < 0 {
			at = len(record.Requests)
			record.Requests = append(record.Requests, stored.Request{Name: name, Containers: pod.ContainersWith(claim.Name, name)})
		}
		record.Requests[at].Slots = append(record.Requests[at].Slots, stored.Slot{Pool: result.Pool, Name: result.Slot})
	}
	return record, nil
}

// grant makes one attempt. A shared device takes a conditional write to its Instance.
func (p *preparer) grant(ctx context.Context, claim *pool.ResourceClaim) (stored.ResourceClaim, error) {
	pod := p.podOf(claim)
	if pod == nil {
		return stored.ResourceClaim{}, errNoPod
	}
	record, err := recordOf(claim, pod)
	if err != nil {
		return record, err
	}
	p.granting.Lock()
	defer p.granting.Unlock()
	// The ledger must learn the outcome whatever happens, or a hold would stay tentative. The main loop outlives this call.
	ctx = context.WithoutCancel(ctx)
	type outcome struct {
		shared  []api.Key
		refusal error
	}
	result, err := loop.Ask(ctx, p.state, func(s *loopState) (o outcome) {
		o.shared, o.refusal = s.ledger.Prepare(record, pod.Key())
		return o
	})
	if err != nil || len(result.shared) == 0 {
		return record, errors.Join(err, result.refusal)
	}
	failure := async.Guard(func() error { return p.host.ClaimAll(ctx, result.shared) })
	return record, p.state.Try(ctx, func(s *loopState) error {
		if failure != nil {
			s.ledger.Revoke(record.UID)
			return failure
		}
		return s.ledger.Confirm(record.UID)
	})
}

func (p *preparer) NodeUnprepareResources(ctx context.Context, request *drav1.NodeUnprepareResourcesRequest,
) (*drav1.NodeUnprepareResourcesResponse, error) {
	response := &drav1.NodeUnprepareResourcesResponse{Claims: map[string]*drav1.NodeUnprepareResourceResponse{}}
	err := p.state.Try(ctx, func(s *loopState) error {
		for _, claim := range request.GetClaims() {
			s.ledger.Unprepare(referenceTo(claim).UID)
		}
		return nil
	})
	for _, claim := range request.GetClaims() {
		response.Claims[claim.GetUid()] = &drav1.NodeUnprepareResourceResponse{}
	}
	p.host.SaveNow(ctx)
	return response, err
}
