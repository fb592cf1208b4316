// Package try runs the agent's discovery and inventory with no cluster and no kubelet.
package try

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// linkDir is never written to.
const linkDir = "/run/petiole"

// ErrSlow means that a handler gave no first answer in time.
var ErrSlow = errors.New("discovery did not answer in time")

// Options describe the node.
type Options struct {
	Node           string
	Labels         map[string]string
	AllowedDomains []string
	Handlers       discovery.Handlers
	// Patience bounds the wait for the first View.
	Patience time.Duration
}

type run struct {
	inventory      *inventory.Inventory
	offers         *offer.Offers
	configurations []api.Configuration
	misses         map[api.Key][]string
}

// Run calls show once every handler has ended its first scan, and again at each change, until it returns false
// or ctx ends. Of Configurations that want one name, the first in the list gets it.
func Run(ctx context.Context, options Options, configurations []api.Configuration, show func(View) bool) error {
	inv, err := inventory.New(inventory.Options{Node: options.Node, LinkDir: linkDir, Now: time.Now})
	if err != nil {
		return err
	}
	offers := offer.New(inv, offer.Options{AllowedDomains: options.AllowedDomains})
	supervisor, err := discovery.NewSupervisor(options.Handlers)
	if err != nil {
		return err
	}
	defer supervisor.Close()

	inv.SetLabels(options.Labels)
	for i, c := range configurations {
		_, faults := options.Handlers.Validate(&c.Spec) // The caller shows the warnings, with their lines.
		entry := configmap.Entry{Key: c.Key(), UID: types.UID(strconv.Itoa(i)), Created: time.Unix(int64(i), 0), Spec: c.Spec, ListInForce: true}
		inv.Apply(entry, nil, faults)
		if handler := inv.Discovery(c.Key()); handler != nil {
			request := discovery.NewRequest(handler)
			request.Describe = inv.NeedsAttributes(c.Key())
			supervisor.Start(ctx, c.Key(), handler.Name, request)
		}
	}
	inv.Synced()
	inv.SetOnline(true)

	r := run{inventory: inv, offers: offers, configurations: configurations, misses: map[api.Key][]string{}}
	tooLate := time.After(options.Patience)
	pending := map[api.Key]bool{}
	for shown := (View{}); ; {
		if !inv.Scanning() && (len(pending) == 0 || tooLate == nil) {
			view, err := r.view()
			if err != nil || !reflect.DeepEqual(view, shown) && !show(view) {
				return err
			}
			shown, tooLate = view, nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tooLate:
			return ErrSlow
		case <-supervisor.Ready():
		}
		for _, report := range supervisor.Take() {
			inv.Observe(report.Key, report.Result)
			r.misses[report.Key] = report.Misses
			delete(pending, report.Key)
			if report.Pending {
				pending[report.Key] = true
			}
		}
		// As if this were the only node.
		for _, key := range inv.SharedKeys() {
			instance, _ := inv.NewSharedInstance(key, "")
			inv.SetShared(key, instance, inventory.Standing{Open: true})
		}
		offers.Expire()
		// Changes that nobody takes would pile up.
		offers.Changes()
		inv.Changes()
	}
}
