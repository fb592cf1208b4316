package controller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// lostAfter outlasts a re-plug, and the lag of one watch behind another.
	lostAfter = 5 * time.Second
	// graceMargin is for the scan that ends a network handler's graceSeconds.
	graceMargin = 30 * time.Second

	// These are small because every agent gets each change of a Configuration's status.
	maxLost, maxKnown = 64, 128
	// maxDescribed is the longest list of known devices that has more than their names and nodes.
	maxDescribed                   = 32
	maxRecordNodes, maxRecordBytes = 3, 256
)

// lossTracker keeps one Configuration's record of lost devices.
//
// An Instance also goes when an edit, a node's labels or a new release leaves its device out. So a device is lost
// only if it was confirmed under the present settings, and a working agent on its node has since done without it.
type lossTracker struct {
	nodes  *liveness
	agents *agents
	clock  *view.Clock
	writer *pass.Writer

	// known is nil until the first pass has read the status.
	known map[string]*knownDevice
	lost  []api.DeviceRecord
	hash  string
	// grace is how long the handler may go on listing a network device that an edit has left out.
	grace time.Duration
}

// knownDevice is present, or has a LastSeen and is not yet known to be lost.
type knownDevice struct {
	api.DeviceRecord
	// confirmed is set once it has been present for its probation.
	confirmed bool
	probation time.Duration
	// agentVersion is that of a local device's agent, once known.
	agentVersion string
	// watchedSince is a reading of the Clock: since then an agent has vouched for its being there, or away.
	watchedSince *time.Duration
}

// update enters the record into summary.
func (t *lossTracker) update(config *api.Configuration, devices []*api.Instance, summary *api.Summary) {
	steady := t.follow(config)
	// A first pass can tell which devices are new only from a stored list that is whole.
	knowsAll := steady || len(t.known) > 0 && len(t.known) < maxKnown
	var present set.Of[string]
	var shared, arrived set.Of[string] // By identity.
	for _, device := range devices {
		if device.Status.Replaced {
			delete(t.known, device.Name)
			continue
		}
		seenBy := t.nodes.SeenBy(device)
		if owner := metav1.GetControllerOfNoCopy(device); len(seenBy) == 0 || owner != nil && owner.UID != config.UID {
			continue
		}
		record := recordOf(device, seenBy)
		present.Add(device.Name)
		if device.Spec.Shared {
			shared.Add(record.Identity)
		} else if device.Status.Identity.Serial != "" && knowsAll && !t.remembers(device.Name) {
			arrived.Add(record.Identity)
		}
		t.notePresent(config, device, record, steady)
	}
	// A duplicate's twin, or a stick that was moved to another node, has another name. Clones share a serial,
	// so one that was there all along is not the missing one.
	isBack := func(record api.DeviceRecord) bool {
		return present.Has(record.Name) || record.Identity != "" && (shared.Has(record.Identity) || arrived.Has(record.Identity))
	}
	var found []api.DeviceRecord
	for name, known := range t.known {
		switch {
		case present.Has(name):
			// A node that is off still lists a stick that was taken from it.
			if known.Identity != "" && arrived.Has(known.Identity) && !t.isWatched(config, known.Nodes) {
				known.confirmed, known.probation, known.watchedSince = false, lostAfter, nil
			}
		case isBack(known.DeviceRecord) || !t.isExpected(config, known):
			delete(t.known, name)
		case t.stayedAway(config, known):
			found = append(found, known.DeviceRecord)
			delete(t.known, name)
		}
	}
	dismissed := contract.DismissalsOf(config).Cover
	found = slices.DeleteFunc(found, dismissed)
	t.announce(found)
	t.lost = slices.DeleteFunc(slices.Concat(found, t.lost), func(lost api.DeviceRecord) bool { return isBack(lost) || dismissed(lost) })
	slices.SortFunc(t.lost, func(a, b api.DeviceRecord) int {
		return cmp.Or(b.LastSeen.Compare(a.LastSeen.Time), cmp.Compare(a.Name, b.Name))
	})
	t.lost = t.lost[:min(len(t.lost), maxLost)]
	summary.LostDevices, summary.KnownDevices, summary.DiscoveryHash = slices.Clone(t.lost), t.toStore(), t.hash
}

// follow takes over from the last controller, and starts afresh after an edit. It is false in a pass that does either.
func (t *lossTracker) follow(config *api.Configuration) (steady bool) {
	first := t.known == nil
	if first {
		t.known, t.lost, t.hash = map[string]*knownDevice{}, config.Status.LostDevices, config.Status.DiscoveryHash
		for _, record := range config.Status.KnownDevices {
			t.known[record.Name] = &knownDevice{DeviceRecord: record, confirmed: true}
		}
	}
	hash := discoveryHash(&config.Spec)
	if hash == t.hash && !first {
		return true
	}
	if hash != t.hash {
		clear(t.known)
	}
	t.hash, t.grace = hash, handlerGrace(config.Spec.DiscoveryHandler)
	return false
}

// discoveryHash covers what decides which devices are found.
func discoveryHash(spec *api.ConfigurationSpec) string {
	const size = 8
	settings := kube.Object{"handler": spec.DiscoveryHandler, "nodes": labels.Set(spec.NodeSelector).String()}
	return api.Digest(string(settings.JSON()), "", size)
}

// handlerGrace reads graceSeconds, which all network handlers have. Details that have none give its default.
func handlerGrace(handler api.DiscoveryHandler) time.Duration {
	type settings struct {
		Grace details.Text `yaml:"graceSeconds"`
	}
	reader := &details.Reader{Mode: details.Lenient}
	return reader.Grace(details.Read[settings](reader, handler.DiscoveryDetails).Grace)
}

func (t *lossTracker) remembers(name string) bool {
	return t.known[name] != nil || slices.ContainsFunc(t.lost, func(lost api.DeviceRecord) bool { return lost.Name == name })
}

func (t *lossTracker) notePresent(config *api.Configuration, device *api.Instance, record api.DeviceRecord, steady bool) {
	known := t.known[device.Name]
	if known == nil {
		known = &knownDevice{}
		// Earlier settings may have found it, unless there were none, or it appears under a watching agent.
		if config.Generation > 1 && (!steady || !t.isWatched(config, record.Nodes)) {
			known.probation = lostAfter
			if device.Spec.Shared {
				known.probation = t.grace + graceMargin
			}
		}
		t.known[device.Name] = known
	}
	if !known.LastSeen.IsZero() {
		known.watchedSince = nil
	}
	known.DeviceRecord = record
	if !device.Spec.Shared {
		if t.wasUpgraded(known) {
			known.confirmed, known.probation, known.watchedSince = false, lostAfter, nil
		}
		known.agentVersion = t.agents.versionOn(record.Nodes[0])
	}
	// An agent that cannot follow an edit keeps the devices of the earlier settings.
	if !known.confirmed && known.probation > 0 && !t.isWatched(config, record.Nodes, api.ReasonInvalid, api.ReasonDiscoveryFailed) {
		known.watchedSince = nil
		return
	}
	// Akri's agent writes no presence.
	if !known.confirmed && device.Status.Presence == api.Present {
		known.confirmed = t.watchedFor(config, known, known.probation)
	}
}

// wasUpgraded matters because another release may group a unit's device files differently.
func (t *lossTracker) wasUpgraded(known *knownDevice) bool {
	if known.agentVersion == "" || len(known.Nodes) == 0 {
		return false
	}
	version := t.agents.versionOn(known.Nodes[0])
	return version != "" && version != known.agentVersion
}

// isExpected is false for a missing device that was left out on purpose, or may have been.
func (t *lossTracker) isExpected(config *api.Configuration, known *knownDevice) bool {
	selector := labels.SelectorFromSet(config.Spec.NodeSelector)
	return known.confirmed && !t.wasUpgraded(known) && slices.ContainsFunc(known.Nodes, func(name string) bool {
		node := t.nodes.Named(name)
		return node != nil && selector.Matches(labels.Set(node.Labels))
	})
}

func (t *lossTracker) stayedAway(config *api.Configuration, known *knownDevice) bool {
	if known.LastSeen.IsZero() {
		known.LastSeen, known.watchedSince = metav1.Now().Rfc3339Copy(), nil
	}
	return t.watchedFor(config, known, lostAfter)
}

// watchedFor reports whether a device's nodes have been watched for some time, without a break.
func (t *lossTracker) watchedFor(config *api.Configuration, known *knownDevice, span time.Duration) bool {
	if !t.isWatched(config, known.Nodes) {
		known.watchedSince = nil
		return false
	}
	if known.watchedSince == nil {
		known.watchedSince = new(t.clock.Now())
	}
	return !t.writer.Waiting(span - (t.clock.Now() - *known.watchedSince))
}

// isWatched reports whether one of the nodes has an agent that has scanned for the present spec, and gives
// each device that it finds an Instance.
func (t *lossTracker) isWatched(config *api.Configuration, nodes []string, alsoBlind ...api.Reason) bool {
	blind := append([]api.Reason{api.ReasonDiscovering, api.ReasonNoHandler, api.ReasonLimitExceeded, api.ReasonInstanceNotWritten}, alsoBlind...)
	return slices.ContainsFunc(nodes, func(name string) bool {
		report, believed := t.agents.reportOf(name, view.GroupKey(config.Namespace, config.Name))
		return believed && report.UID == config.UID && report.ObservedGeneration == config.Generation && !slices.Contains(blind, report.Reason)
	})
}

func (t *lossTracker) announce(found []api.DeviceRecord) {
	var names []string
	for _, lost := range found {
		names = append(names, fmt.Sprintf("%s (last on %s)", lost.Name, text.Some(lost.Nodes)))
	}
	if names != nil {
		t.writer.Events.Warn("DeviceLost", "no node sees "+text.Some(names))
	}
}

// toStore returns the confirmed devices, as far as a status has room for them.
func (t *lossTracker) toStore() (records []api.DeviceRecord) {
	for _, name := range slices.Sorted(maps.Keys(t.known)) {
		if known := t.known[name]; known.confirmed && len(records) < maxKnown {
			records = append(records, known.DeviceRecord)
		}
	}
	if len(records) > maxDescribed {
		for i, record := range records {
			records[i] = api.DeviceRecord{Name: record.Name, Nodes: record.Nodes[:min(len(record.Nodes), 1)], LastSeen: record.LastSeen}
		}
	}
	return records
}

func recordOf(device *api.Instance, seenBy []string) api.DeviceRecord {
	identity := device.Status.Identity
	record := api.DeviceRecord{
		Name: device.Name, Identity: text.Cut(cmp.Or(identity.Serial, identity.Port), maxRecordBytes),
		Nodes: slices.Sorted(slices.Values(seenBy))[:min(len(seenBy), maxRecordNodes)],
	}
	record.DisplayName, record.Address = contract.NameAndAddress(device.Spec.BrokerProperties)
	return record
}
