//go:build linux

package replug

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/replug/cgroup"
)

// startMargin is how long before its first process a container may have been given its devices. It is the
// kubelet's time limit for a call to the runtime.
const startMargin = order.Uptime(2 * time.Minute)

// task is all that is known of one container's devices.
type task struct {
	orders map[string]order.Order
	// unplugged has those of the orders' files that the host has lost, and when that was noticed.
	unplugged map[order.File]order.Uptime
}

// plan is a task as it bears on a container that started at a certain time.
type plan struct {
	versions map[string]order.Uptime
	// present are the files that it must have, and former those that it may have had.
	present, former []order.File
	// changed is false while all is as the runtime made it.
	changed bool
}

func (t task) versions() map[string]order.Uptime {
	versions := map[string]order.Uptime{}
	for name, o := range t.orders {
		versions[name] = o.Changed
	}
	return versions
}

func (t task) plan(started order.Uptime) plan {
	p := plan{versions: t.versions()}
	for _, name := range slices.Sorted(maps.Keys(t.orders)) {
		o := t.orders[name]
		p.changed = p.changed || o.Changed != 0
		for _, file := range o.Files {
			switch noticed, gone := t.unplugged[file]; {
			case !gone:
				p.present = append(p.present, file)
			// A container that started later has got the device as it was then, of which only the agent can tell.
			case noticed >= started:
				file.Until, p.changed = noticed, true
				p.former = append(p.former, file)
			}
		}
		for _, file := range o.Former {
			if file.Until >= started-startMargin {
				p.former = append(p.former, file)
			}
		}
	}
	slices.SortStableFunc(p.former, func(a, b order.File) int { return cmp.Compare(a.Until, b.Until) })
	return p
}

func (p plan) equal(other plan) bool {
	return p.changed == other.changed && maps.Equal(p.versions, other.versions) && slices.Equal(p.present, other.present) && slices.Equal(p.former, other.former)
}

// numbers are those that the container has certainly had, or must have. One that was lost just before its start
// may be another plugin's device by now, so that counts only if it is found at its path.
func (p plan) numbers(started order.Uptime) (numbers []order.Number) {
	for _, file := range slices.Concat(p.former, p.present) {
		if file.Until == 0 || file.Until >= started {
			numbers = withNumber(numbers, file.Number)
		}
	}
	return numbers
}

func withNumber(numbers []order.Number, more ...order.Number) []order.Number {
	for _, number := range more {
		if number.Known() && !slices.Contains(numbers, number) {
			numbers = append(slices.Clip(numbers), number)
		}
	}
	return numbers
}

// likeliestFirst orders the files by how likely the container started with them. Two sticks that swap have had
// the same number at the same path.
func (p plan) likeliestFirst(started order.Uptime) []order.File {
	earlier := len(slices.DeleteFunc(slices.Clone(p.former), func(file order.File) bool { return file.Until >= started }))
	return slices.Concat(p.former[earlier:], p.present, p.former[:earlier])
}

// rules allow the present numbers, and deny the others that the container's devices have had.
func (p plan) rules(had []order.Number) (rules []cgroup.Rule) {
	for _, number := range had {
		rule := cgroup.Rule{Number: number}
		for _, file := range p.present {
			if file.Number == number {
				rule.Access += cmp.Or(file.Permissions, "rwm")
			}
		}
		letters := []byte(rule.Access)
		slices.Sort(letters)
		rule.Access = string(slices.Compact(letters))
		if !number.EveryContainerHas() {
			rules = append(rules, rule)
		}
	}
	return rules
}
