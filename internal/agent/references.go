package agent

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// defaultReferenceRefresh gets a changed Secret to its handler within a minute. A watch would need
// the right to list Secrets.
const defaultReferenceRefresh = 45 * time.Second

// resolution is the outcome of reading a Configuration's discoveryProperties. It is never saved.
type resolution struct {
	of     []api.DiscoveryProperty
	values map[string][]byte
	err    error
}

func hasReferences(settings *api.DiscoveryHandler) bool {
	return slices.ContainsFunc(settings.DiscoveryProperties, func(p api.DiscoveryProperty) bool { return p.ValueFrom != nil })
}

// requestFor returns false while discovery has to wait for a value.
func (c *core) requestFor(key api.Key, settings *api.DiscoveryHandler) (discovery.Request, bool) {
	request := discovery.NewRequest(settings)
	request.Describe = c.inventory.NeedsAttributes(key)
	if !hasReferences(settings) {
		delete(c.resolved, key)
		return request, true
	}
	// The API server is never between a local device and its pod, and links must stay true.
	local := slices.Contains(c.localHandlers, settings.Name)
	if known, found := c.resolved[key]; found && reflect.DeepEqual(known.of, settings.DiscoveryProperties) {
		if known.err == nil {
			request.Properties = known.values
		}
		return request, known.err == nil || local
	}
	if c.cluster != nil {
		c.cluster.references.queue.Add(key)
	}
	return request, local
}

// referenceResolver keeps the values of discoveryProperties fresh.
type referenceResolver struct {
	core    loop.Owned[*core]
	reader  propertyReader
	refresh time.Duration
	queue   *work.Queue[api.Key]
}

func newReferenceResolver(options Options, owned loop.Owned[*core], monitor *health.Monitor) *referenceResolver {
	r := &referenceResolver{
		core: owned, reader: propertyReader{options.Client, options.ReferenceNamespaces},
		refresh: cmp.Or(options.ReferenceRefresh, defaultReferenceRefresh),
	}
	r.queue = work.NewQueue(monitor.QueueOptions("references", health.References, work.Options{Workers: 2}), r.resolve)
	return r
}

func (r *referenceResolver) resolve(ctx context.Context, key api.Key) (wrote bool, err error) {
	settings, err := loop.Ask(ctx, r.core, func(c *core) *api.DiscoveryHandler { return c.inventory.Discovery(key) })
	if settings == nil || !hasReferences(settings) {
		return false, err
	}
	outcome := resolution{of: settings.DiscoveryProperties}
	outcome.values, outcome.err = r.reader.readProperties(ctx, key.Namespace, settings.DiscoveryProperties)
	if work.IsOutage(outcome.err) || apierrors.IsInternalError(outcome.err) {
		return false, outcome.err // The last values stay in use.
	}
	r.core.Tell(ctx, func(c *core) {
		if now := c.inventory.Discovery(key); now == nil || !reflect.DeepEqual(now.DiscoveryProperties, outcome.of) {
			return
		}
		c.resolved[key] = outcome
		c.steerDiscovery(key)
		c.inventory.SetPropertyFault(key, outcome.err)
	})
	next := r.refresh
	if outcome.err != nil {
		next = min(next, work.LastRetry)
	}
	r.queue.AddAfter(key, next)
	return false, nil
}
