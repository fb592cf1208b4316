package scan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	// MaxQueries is how many one question may have.
	MaxQueries = 32
	// atOnce bounds the memory of their rules and results.
	atOnce = 4
)

// Query is one Configuration's discoveryHandler. It has no room for a login.
type Query struct {
	Handler string `json:"handler"`
	Details string `json:"details"`
	// These are the two discoveryProperties of the udev handler, which are no secrets.
	ResourceName string `json:"devicePluginResourceName,omitempty"`
	VFIO         string `json:"vfioPassthrough,omitempty"`
}

const resourceProperty, vfioProperty = "devicePluginResourceName", "vfioPassthrough"

// NewQuery leaves out the properties that [Carries] does not know.
func NewQuery(handler string, request discovery.Request) Query {
	return Query{
		Handler: handler, Details: request.Details,
		ResourceName: string(request.Properties[resourceProperty]), VFIO: string(request.Properties[vfioProperty]),
	}
}

// Carries reports whether a Query has room for a property.
func Carries(property api.DiscoveryProperty) bool {
	return property.ValueFrom == nil && (property.Name == resourceProperty || property.Name == vfioProperty)
}

// Outcome is the first whole result of a Query. Its devices have their attributes.
type Outcome struct {
	Error    string             `json:"error,omitempty"`
	Devices  []discovery.Device `json:"devices,omitempty"`
	Misses   []string           `json:"misses,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`
}

func (h Host) try(ctx context.Context, queries []Query) ([]Outcome, error) {
	if len(queries) > MaxQueries {
		return nil, fmt.Errorf("there are %d Configurations; a node tries up to %d at once", len(queries), MaxQueries)
	}
	outcomes := make([]Outcome, len(queries))
	var size atomic.Int64
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, query := range queries {
		group.Go(async.Guarded(func() error {
			if inner.Err() != nil {
				return context.Cause(inner)
			}
			outcomes[i] = h.discover(inner, query)
			encoded, err := json.Marshal(outcomes[i])
			if size.Add(int64(len(encoded))) > maxPlainBytes {
				return errTooLarge
			}
			return err
		}))
	}
	return outcomes, group.Wait()
}

func (h Host) discover(ctx context.Context, query Query) (outcome Outcome) {
	handler := h.Handlers[query.Handler]
	if handler == nil {
		return Outcome{Error: fmt.Sprintf("the handler %q is not built in", query.Handler)}
	}
	request := discovery.Request{Details: query.Details, Describe: true, Properties: map[string][]byte{}}
	for name, value := range map[string]string{resourceProperty: query.ResourceName, vfioProperty: query.VFIO} {
		if value != "" {
			request.Properties[name] = []byte(value)
		}
	}
	inner, done := context.WithCancel(ctx)
	defer done()
	var first *discovery.Result
	err := handler.Discover(inner, request, func(result discovery.Result) {
		if first == nil && !result.Pending {
			first = &result
			done()
		}
	})
	switch {
	case first == nil:
		return Outcome{Error: fmt.Sprint("the scan did not end: ", errors.Join(err, context.Cause(ctx)))}
	case first.Err != nil:
		return Outcome{Error: first.Err.Error()}
	}
	return Outcome{Devices: first.Devices, Misses: first.Misses, Warnings: first.Warnings}
}
