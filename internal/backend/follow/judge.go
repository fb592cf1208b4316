package follow

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// patience is how long petiole-replug may take, its own restart included. It is also how long a number must be
	// another device's, since a device that returns has its file a moment before a scan knows it.
	patience = 5 * time.Second

	maxMessage = 256
	notRunning = "petiole-replug does not run on the node"
	notReached = "petiole-replug has not reached the container: it is down, or the runtime is a sandboxed one"
)

// standing is what has been said of one hold.
type standing struct {
	told api.Replug
	// exposedSince is zero while no former number is another device's.
	exposedSince time.Time
}

type containerKey struct{ podUID, name string }

// judgement is one look at all holders.
type judgement struct {
	*Orders
	// pods is nil until the API server has been heard.
	pods map[string]*kube.Pod
	// results has the latest of each container.
	results map[containerKey]*order.Result
	// ended has the IDs of the containers that petiole-replug saw exit.
	ended   set.Of[string]
	awaited bool
	uptime  order.Uptime
}

// Judge tells the inventory how each holder has fared whose device was unplugged. pods are by the kubelet's UIDs.
func (o *Orders) Judge(pods map[string]*kube.Pod) {
	dir := order.Results(o.options.LinkDir)
	j := judgement{Orders: o, pods: pods, awaited: order.HasStarted(dir), uptime: o.options.Uptime()}
	j.results, j.ended = readResults(dir)
	outcomes := map[*inventory.Hold]Outcome{}
	for name, g := range o.grants {
		if g.written == nil || g.written.Changed == 0 {
			continue
		}
		for _, h := range g.holds {
			replug := outcomes[h].Replug
			replug.Count = max(replug.Count, g.written.Replugs[h.Device.Key().String()])
			for _, container := range g.written.Containers {
				replug = worse(replug, j.ofContainer(name, g.written, h.Device, container))
			}
			outcomes[h] = Outcome{Hold: h, PodUID: g.written.PodUID, Replug: replug}
			if o.judged[h] == nil {
				o.judged[h] = &standing{told: api.Replug{Count: g.told[h.Device.Key().String()], Result: api.ReplugFollowed}}
			}
		}
	}
	o.conclude(outcomes)
}

func readResults(dir order.Dir[order.Result]) (latest map[containerKey]*order.Result, ended set.Of[string]) {
	latest = map[containerKey]*order.Result{}
	ids, _ := dir.Names() // A result that cannot be read counts as missing, and that is reported.
	for _, id := range ids {
		result, err := dir.Read(id)
		switch key := (containerKey{result.PodUID, result.Container}); {
		case err != nil:
		case result.Ended:
			ended.Add(id)
		case latest[key] == nil || latest[key].Started < result.Started:
			latest[key] = &result
		}
	}
	return latest, ended
}

func worse(a, b api.Replug) api.Replug {
	ranks := []api.ReplugResult{"", api.ReplugFollowed, api.ReplugPending, api.ReplugFailed}
	if slices.Index(ranks, b.Result) > slices.Index(ranks, a.Result) {
		a.Result, a.Message = b.Result, b.Message
	}
	a.Exposed = a.Exposed || b.Exposed
	return a
}

// ofContainer judges one container's hold on one device.
func (j judgement) ofContainer(name string, written *order.Order, d *inventory.Device, container string) api.Replug {
	result := j.results[containerKey{written.PodUID, container}]
	current := result != nil && result.Versions[name] == written.Changed
	started, runs := j.startOf(written.PodUID, container)
	if result != nil && (result.Started > 0 && (current || j.statusIsStale(written.PodUID, container)) || j.pods == nil) {
		started, runs = result.Started, true // The pod's status may be behind, and has whole seconds.
	}
	isOurs := func(file order.File) bool { return file.Device == d.Key().String() }
	if !runs || !slices.ContainsFunc(written.Former, isOurs) {
		return api.Replug{}
	}
	had := slices.DeleteFunc(slices.Clone(written.Former), func(file order.File) bool {
		// After a reboot, the pod's status may still show the container from before it.
		return !isOurs(file) || file.Until < started || started < 0 && !file.Number.Known()
	})
	stale := slices.DeleteFunc(slices.Clone(had), func(old order.File) bool {
		return slices.ContainsFunc(written.Files, func(file order.File) bool { return file.SamePart(old) && file.Number == old.Number })
	})
	rulesSet, filesSet := current && result.RulesSet, current && result.FilesSet
	lockedOut := result != nil && (result.RulesChanged && !rulesSet || result.FilesChanged && !filesSet)
	isAnothers := func(file order.File) bool { return j.isAnothers(containerKey{written.PodUID, container}, d, file) }
	verdict := api.Replug{Exposed: !rulesSet && slices.ContainsFunc(stale, isAnothers)}
	waitUntil := j.options.Now().Add(time.Duration(written.Changed-j.uptime) + patience)
	switch {
	case !d.Present:
	case !slices.ContainsFunc(written.Files, isOurs): // A scan is about to say what has become of it.
		verdict.Result = api.ReplugPending
	case rulesSet && filesSet:
		verdict.Result = api.ReplugFollowed
	case len(had) == 0:
	case len(stale) == 0 && !lockedOut:
		verdict.Result = api.ReplugFollowed
	case current && result.Fault != "":
		verdict.Result, verdict.Message = api.ReplugFailed, text.Cut(text.Printable(result.Fault), maxMessage)
	case !j.awaited:
		verdict.Result, verdict.Message = api.ReplugFailed, notRunning
	case j.options.Now().Before(waitUntil):
		verdict.Result = api.ReplugPending
		j.lookAgainAt(waitUntil)
	default:
		verdict.Result, verdict.Message = api.ReplugFailed, notReached
	}
	return verdict
}

func (j judgement) startOf(podUID, container string) (started order.Uptime, runs bool) {
	pod := j.pods[podUID]
	if pod == nil || !pod.Runs(container) || j.statusIsStale(podUID, container) {
		return 0, false
	}
	return j.uptime - order.Uptime(j.options.Now().Sub(pod.StatusOf(container).State.Running.StartedAt.Time)), true
}

// statusIsStale reports whether a pod's status names a container that has exited.
func (j judgement) statusIsStale(podUID, container string) bool {
	pod := j.pods[podUID]
	if pod == nil {
		return false
	}
	_, id, _ := strings.Cut(pod.StatusOf(container).ContainerID, "://")
	return j.ended.Has(id)
}

// isAnothers reports whether the host has a former file's number, for a device that is not this container's.
func (j judgement) isAnothers(container containerKey, d *inventory.Device, file order.File) bool {
	if !file.Number.Known() || file.Number.EveryContainerHas() {
		return false
	}
	for _, g := range j.grants {
		if w := g.written; w != nil && w.PodUID == container.podUID && slices.Contains(w.Containers, container.name) &&
			slices.ContainsFunc(w.Files, func(own order.File) bool { return own.Number == file.Number }) {
			return false
		}
	}
	if file.StillPlugged(j.options.Root) { // It has only stopped matching, or it is one that passes from device to device, as a loop device does.
		return j.options.Inventory.HasAnotherUser(file.HostPath, d)
	}
	if number, _ := order.OnHost(j.options.Root, file.HostPath); number == file.Number {
		return true
	}
	// A disk's number may come back under another name.
	kind := cmp.Or(map[string]string{"b": "block"}[file.Number.Kind], "char")
	numbers := strconv.Itoa(int(file.Number.Major)) + ":" + strconv.Itoa(int(file.Number.Minor))
	_, err := os.Lstat(j.options.Root.Local("/sys/dev/" + kind + "/" + numbers))
	return err == nil
}

// conclude sets the verdicts, and tells of each outcome once for each pod and device.
func (o *Orders) conclude(outcomes map[*inventory.Hold]Outcome) {
	type subject struct {
		podUID string
		device *inventory.Device
	}
	told := map[subject]bool{}
	for h, s := range o.judged {
		outcome, judged := outcomes[h]
		if !judged {
			delete(o.judged, h)
		}
		replug := outcome.Replug
		replug.Exposed = o.hasLasted(s, replug.Exposed)
		o.options.Inventory.SetReplug(h, replug)
		final := replug.Result == api.ReplugFollowed || replug.Result == api.ReplugFailed
		if !final || replug.Count == s.told.Count && replug.Result == s.told.Result {
			continue
		}
		s.told = replug
		if key := (subject{outcome.PodUID, h.Device}); !told[key] {
			told[key] = true
			o.options.OnOutcome(outcome)
		}
	}
}

func (o *Orders) hasLasted(s *standing, exposed bool) bool {
	now := o.options.Now()
	if !exposed {
		s.exposedSince = time.Time{}
		return false
	}
	if s.exposedSince.IsZero() {
		s.exposedSince = now
	}
	if end := s.exposedSince.Add(patience); now.Before(end) {
		o.lookAgainAt(end)
		return false
	}
	return true
}
