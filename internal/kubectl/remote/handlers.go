package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/pkg/discovery"
)

// Replay stands in for a node's handlers, with the outcomes that its agent last gave.
type Replay struct {
	node    Node
	queries []scan.Query

	mu       sync.Mutex
	outcomes []scan.Outcome
	// renewed is closed when there are further outcomes.
	renewed chan struct{}
}

// NewReplay has asked the node once when it returns.
func NewReplay(ctx context.Context, node Node, queries []scan.Query) (*Replay, error) {
	r := &Replay{node: node, renewed: make(chan struct{})}
	for _, query := range queries {
		if !slices.Contains(r.queries, query) {
			r.queries = append(r.queries, query)
		}
	}
	return r, r.Renew(ctx)
}

// Renew asks the node again.
func (r *Replay) Renew(ctx context.Context) error {
	if len(r.queries) == 0 {
		return nil
	}
	answer, err := r.node.Ask(ctx, scan.Question{Try: r.queries})
	if err != nil {
		return err
	}
	if len(answer.Outcomes) != len(r.queries) {
		return fmt.Errorf("node %s answered %d of %d queries", r.node.Name, len(answer.Outcomes), len(r.queries))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.renewed)
	r.outcomes, r.renewed = answer.Outcomes, make(chan struct{})
	return nil
}

// Handlers validate as the local ones do, and discover nothing on this machine.
func (r *Replay) Handlers(local discovery.Handlers) discovery.Handlers {
	handlers := discovery.Handlers{}
	for name, validator := range local {
		handlers[name] = handler{Handler: validator, name: name, replay: r}
	}
	return handlers
}

type handler struct {
	discovery.Handler
	name   string
	replay *Replay
}

func (h handler) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	at := slices.Index(h.replay.queries, scan.NewQuery(h.name, request))
	if at < 0 {
		return errors.New("the node was not asked about it")
	}
	for {
		h.replay.mu.Lock()
		outcome, renewed := h.replay.outcomes[at], h.replay.renewed
		h.replay.mu.Unlock()
		result := discovery.Result{Devices: slices.Clone(outcome.Devices), Misses: outcome.Misses, Warnings: outcome.Warnings}
		if outcome.Error != "" {
			result.Err = errors.New(outcome.Error)
		}
		for i := range result.Devices {
			if !request.Describe {
				result.Devices[i].Attributes = nil
			}
		}
		report(result)
		select {
		case <-ctx.Done():
			return nil
		case <-renewed:
		}
	}
}
