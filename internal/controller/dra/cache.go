// Package dra keeps the cluster's side of Dynamic Resource Allocation: each Configuration's DeviceClass and
// ResourceClaimTemplates, and the pool of its shared devices.
package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	configurationLabel = api.Group + "/configuration"
	namespaceLabel     = api.Group + "/namespace"
	// apiRecheck is how soon an upgraded cluster is noticed.
	apiRecheck = time.Minute
)

var errTooOld = errors.New(pool.TooOld)

// Cache is the controller's view of its DRA objects, grouped by Configuration. It watches nothing in a cluster that has none.
type Cache struct {
	client    *kube.Client
	classes   *view.Store[resourcev1.DeviceClass]
	templates *view.Store[resourcev1.ResourceClaimTemplate]
	slices    *view.Store[pool.Slice]
	// claims has only those with a device of ours. One may have devices of several Configurations.
	claims *view.Store[pool.ResourceClaim]

	// needed is closed once a Configuration uses DRA, or an earlier one has left something. usable follows it.
	needed, usable chan struct{}
	need           func()
	// unusable says why the cluster's API cannot be used.
	unusable atomic.Pointer[error]
}

// NewCache returns an empty Cache.
func NewCache(client *kube.Client) *Cache {
	c := &Cache{
		client: client, needed: make(chan struct{}), usable: make(chan struct{}),
		classes: view.NewStore(func(class *resourcev1.DeviceClass) api.Key {
			return api.Key{Namespace: class.Labels[namespaceLabel], Name: class.Labels[configurationLabel]}
		}),
		templates: view.NewStore(func(template *resourcev1.ResourceClaimTemplate) api.Key {
			return api.Key{Namespace: template.Namespace, Name: template.Labels[configurationLabel]}
		}),
		slices: view.NewStore(func(slice *pool.Slice) api.Key { return groupOfPool(slice.Spec.Pool.Name) }),
		claims: view.NewStore[pool.ResourceClaim](nil),
	}
	c.need = sync.OnceFunc(func() { close(c.needed) })
	return c
}

func groupOfPool(name string) api.Key {
	key := pool.Configuration(name)
	return view.GroupKey(key.Namespace, key.Name)
}

func classAPI(client *kube.Client) kube.Resource[resourcev1.DeviceClass] {
	return kube.NewResource[resourcev1.DeviceClass](client, pool.API.WithResource("deviceclasses"))
}

func templateAPI(client *kube.Client) kube.Resource[resourcev1.ResourceClaimTemplate] {
	return kube.NewResource[resourcev1.ResourceClaimTemplate](client, pool.API.WithResource("resourceclaimtemplates"))
}

// ours selects the DeviceClasses and ResourceClaimTemplates that the controller has made.
var ours = kube.Selector{Labels: configurationLabel + "," + namespaceLabel}

// Run decides when the watches start. It calls changed when the API turns out to be unusable, or usable again.
func (c *Cache) Run(ctx context.Context, changed func()) {
	if !c.awaitNeed(ctx) {
		return
	}
	retry := async.Backoff{Min: work.FirstRetry}
	for {
		_, err := classAPI(c.client).List(ctx, ours)
		retry.Max = work.LastRetry
		if apierrors.IsNotFound(err) {
			err, retry.Max = errTooOld, apiRecheck
		}
		if !work.IsOutage(err) && ctx.Err() == nil {
			c.unusable.Store(&err)
			changed()
		}
		if err == nil {
			close(c.usable)
			return
		}
		if !async.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
}

// awaitNeed looks for what an earlier leader has left, until it has an answer. It returns false if ctx has ended.
func (c *Cache) awaitNeed(ctx context.Context) bool {
	retry := async.Backoff{Min: work.FirstRetry, Max: apiRecheck}
	for {
		left, err := classAPI(c.client).List(ctx, ours)
		if len(left) > 0 {
			c.need()
		}
		var again <-chan time.Time
		if err != nil && !apierrors.IsNotFound(err) {
			again = time.After(retry.Next())
		}
		select {
		case <-ctx.Done():
			return false
		case <-c.needed:
			return true
		case <-again:
		}
	}
}

// watched names the resources as Client.WatchErrors does.
var watched = []string{"deviceclasses", "resourceclaimtemplates", "resourceslices", "resourceclaims"}

// Watches returns those that fill c. They call changed with the group of each Configuration that needs a pass,
// and reachChanged when a Node's label may have lost its use.
func (c *Cache) Watches(changed func(api.Key), reachChanged func()) []view.Watch {
	shared := kube.Selector{Fields: "spec.nodeName=,spec.driver=" + api.Driver}
	watches := []view.Watch{
		view.NewWatch(classAPI(c.client), ours, c.classes, view.Untrimmed, c.classes.NotifyGroups(changed)),
		view.NewWatch(templateAPI(c.client), ours, c.templates, view.Untrimmed, c.templates.NotifyGroups(changed)),
		view.NewWatch(pool.Slices(c.client), shared, c.slices, view.Untrimmed, c.slices.NotifyGroups(changed),
			func(_, _ *pool.Slice) { reachChanged() }),
		view.NewWatch(pool.ResourceClaims(c.client), kube.Selector{}, c.claims, trimClaim, func(before, after *pool.ResourceClaim) {
			for _, result := range slices.Concat(sharedResults(before), sharedResults(after)) {
				changed(groupOfPool(result.Pool))
				reachChanged()
			}
		}),
	}
	for i, watch := range watches {
		watches[i].Optional = watched[i] // Configurations that use device plugins must not wait for these.
		watches[i].Run = func(ctx context.Context, listed func()) {
			select {
			case <-ctx.Done():
			case <-c.usable:
				watch.Run(ctx, listed)
			}
		}
	}
	return watches
}

func sharedResults(claim *pool.ResourceClaim) []pool.Result {
	if claim == nil {
		return nil
	}
	return slices.DeleteFunc(claim.Results(), func(result pool.Result) bool { return strings.Count(result.Pool, "/") != 1 })
}

func trimClaim(item kube.Item[pool.ResourceClaim]) *pool.ResourceClaim {
	if item.Object == nil || len(item.Object.Results()) == 0 {
		return nil
	}
	return &pool.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: item.Meta.Namespace, Name: item.Meta.Name}, Status: item.Object.Status}
}

// GroupKeys returns the Configurations, deleted ones too, that have something.
func (c *Cache) GroupKeys() []api.Key {
	return slices.Concat(c.classes.GroupKeys(), c.templates.GroupKeys(), c.slices.GroupKeys())
}

// inSync reports whether c may be acted on. If not, fault says why, unless it is only a matter of time.
func (c *Cache) inSync() (synced bool, fault error) {
	if unusable := c.unusable.Load(); unusable != nil && *unusable != nil {
		return false, *unusable
	}
	failures := c.client.WatchErrors()
	synced = c.classes.Synced() && c.templates.Synced() && c.slices.Synced() && c.claims.Synced()
	for _, resource := range watched {
		switch err := failures[resource]; {
		case errors.Is(err, kube.ErrNotSynced) || work.IsOutage(err): // After an outage, some watch is the last to recover.
			synced = false
		case err != nil:
			return false, fmt.Errorf("watching %s: %w", resource, err)
		}
	}
	return synced, nil
}
