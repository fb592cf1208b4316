// Package follow is the agent's side of re-plugging. It keeps an order for petiole-replug true for each grant
// of local devices, and judges from the results whether the running containers have followed.
package follow

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// Options configure Orders.
type Options struct {
	Root      hostfs.Root
	LinkDir   string
	Inventory *inventory.Inventory
	// OnOutcome is called once for each re-plug that a pod has followed, or has not.
	OnOutcome func(Outcome)
	// Now is time.Now, and Uptime is order.Now.
	Now    func() time.Time
	Uptime func() order.Uptime
}

// Orders is not safe for concurrent use.
type Orders struct {
	options Options
	dir     order.Dir[order.Order]
	grants  map[string]*grant
	// judged are the holds that have a verdict.
	judged map[*inventory.Hold]*standing
	// due is when an order or a verdict may change by itself, or zero.
	due time.Time
}

// grant is an order, with what the agent needs to keep it true.
type grant struct {
	// written is nil until the first order.
	written *order.Order
	unsaved bool
	holds   []*inventory.Hold
	// dirs are the host's directories whose changes could alter it.
	dirs []string
	// sightings has each device's count as of its files in the order.
	sightings map[*inventory.Device]uint64
	newcomers map[order.File]newcomer
	// told has the count of re-plugs that an earlier process has reported.
	told map[string]int32
}

// New returns Orders that know nothing yet. Each takes up an earlier process's file when it is first set.
func New(options Options) *Orders {
	return &Orders{options: options, dir: order.Orders(options.LinkDir), grants: map[string]*grant{}, judged: map[*inventory.Hold]*standing{}}
}

// Set makes one order true. delivery is nil if there must be none.
func (o *Orders) Set(name string, delivery *inventory.Delivery) error {
	if delivery == nil || !slices.ContainsFunc(delivery.Holds, mayHaveFiles) {
		delete(o.grants, name)
		return o.dir.Remove(name)
	}
	g := o.grants[name]
	if g == nil {
		g = &grant{}
		if earlier, err := o.dir.Read(name); err == nil { // Without one, the containers show what they have.
			g.written, g.told = &earlier, earlier.Replugs
		}
		o.grants[name] = g
	}
	if w := g.written; w != nil && !sameHolder(w, delivery) {
		*g = grant{}
	}
	g.holds = slices.DeleteFunc(slices.Clone(delivery.Holds), func(h *inventory.Hold) bool { return !mayHaveFiles(h) })
	if slices.ContainsFunc(g.holds, func(h *inventory.Hold) bool { return h.Device.MayBeRenumbered() }) {
		return nil // The first scan brings it here again.
	}
	next := o.compose(g, delivery)
	if !g.unsaved && reflect.DeepEqual(g.written, next) {
		return nil
	}
	err := o.dir.Write(name, *next)
	g.written, g.unsaved = next, err != nil
	if err != nil {
		return fmt.Errorf("writing the order for petiole-replug: %w", err)
	}
	return nil
}

func mayHaveFiles(h *inventory.Hold) bool {
	_, shared := h.Device.SharedKey()
	return !shared && (len(h.Device.Found.Nodes) > 0 || h.Device.Found.ID == "")
}

// sameHolder takes the benefit of the doubt while the kubelet's record has not been read.
func sameHolder(written *order.Order, delivery *inventory.Delivery) bool {
	if written.PodUID != "" && delivery.PodUID != "" {
		return written.PodUID == delivery.PodUID
	}
	return written.Grant == delivery.Grant || delivery.Grant == ""
}

// Names lists the orders of this and of earlier processes.
func (o *Orders) Names() []string {
	names, _ := o.dir.Names() // Set reports a directory that cannot be used.
	return slices.AppendSeq(names, maps.Keys(o.grants))
}

// Sources returns the local directories in which a change calls for Set and Judge.
func (o *Orders) Sources() (dirs []string) {
	for _, g := range o.grants {
		for _, dir := range g.dirs {
			dirs = append(dirs, o.options.Root.Local(dir))
		}
	}
	if o.Judging() {
		dirs = append(dirs, o.ResultsDir())
	}
	return dirs
}

// ResultsDir is the one of the Sources in which a change calls only for Judge.
func (o *Orders) ResultsDir() string { return string(order.Results(o.options.LinkDir)) }

// Judging is true while some holder's device has been unplugged, or has had other files.
func (o *Orders) Judging() bool {
	for _, g := range o.grants {
		if g.written != nil && g.written.Changed != 0 {
			return true
		}
	}
	return len(o.judged) > 0
}

// TakeDue returns when Set and Judge must be called again, if at all.
func (o *Orders) TakeDue() (at time.Time, due bool) {
	if at = o.due; !at.After(o.options.Now()) {
		o.due = time.Time{}
	}
	return at, !at.IsZero()
}

func (o *Orders) lookAgainAt(at time.Time) { o.due = async.Earlier(o.due, at) }

// Outcome is the end of one re-plug, for one pod.
type Outcome struct {
	Hold   *inventory.Hold
	PodUID string
	Replug api.Replug
}
