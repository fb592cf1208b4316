package tenancy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// ReasonUnnamed is for a Configuration that has no resource name yet. It usually passes by itself.
const ReasonUnnamed api.Reason = "Pending"

// Reasons of a Restricted condition that is False.
const (
	ReasonPolicyMissing   = "PolicyMissing"
	ReasonRulesNotWritten = "RulesNotWritten"
	// ReasonEarlierPods is for a list that is in force, while pods that had a device before it run on.
	ReasonEarlierPods = "EarlierPods"
)

// Standing reads the controller's verdict on a Configuration's present spec.allowedNamespaces. inForce means
// that no pod of another namespace can get a device from now on, and lapsed that one can. With neither,
// there is no new verdict, and the caller keeps to the last one that it read.
func Standing(c *api.Configuration) (inForce, lapsed bool) {
	verdict := meta.FindStatusCondition(c.Status.Conditions, api.ConditionRestricted)
	switch {
	case verdict == nil || verdict.Status == metav1.ConditionUnknown || verdict.Reason == ReasonRulesNotWritten:
		return false, false
	case verdict.Status == metav1.ConditionTrue || verdict.Reason == ReasonEarlierPods:
		return verdict.ObservedGeneration == c.Generation, false
	}
	return false, true
}

// Obstacle is why a Configuration's list cannot be enforced as it is written.
type Obstacle struct {
	Reason  api.Reason
	Message string
}

// Cluster is what the rules are made from.
type Cluster struct {
	Configurations []*api.Configuration
	Devices        []*api.Instance
	// Lingering are the present rules of Configurations that are gone. Each stays unless its name has a new owner.
	Lingering Rules
	// Present are the rules as they are stored.
	Present Rules
}

// Plan is the rules that should be stored.
type Plan struct {
	Rules     Rules
	Obstacles map[api.Key]Obstacle
}

// candidate is a Configuration that may own a resource name.
type candidate struct {
	by *api.Configuration
	// stored is set if an agent gave it the name.
	stored bool
}

// beats follows the agents' order, so that a name's rule is that of the Configuration which has the name.
func (c candidate) beats(other candidate) bool {
	if other.by == nil || c.stored != other.stored {
		return other.by == nil || c.stored
	}
	return byAge(c.by, other.by) < 0
}

func byAge(a, b *api.Configuration) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
}

// storedName returns status.resourceName, unless no agent could have given the Configuration that name.
func storedName(c *api.Configuration) string {
	if name := c.Status.ResourceName; slices.Contains(possibleNames(c), name) {
		return name
	}
	return ""
}

func possibleNames(c *api.Configuration) []string {
	switch chosen := c.Spec.ResourceName; {
	case chosen == "":
		return []string{api.PooledResource(c.Name), api.NamespacedResource(c.Key())}
	case api.ValidateResourceName(chosen) == nil:
		return []string{chosen}
	}
	return nil
}

// pooledNames returns the stored name, or else those that an agent may choose. Only agents know the allowed
// domains, so a name outside akri.sh, which may be another plugin's, counts only once an agent has stored it.
func (cluster Cluster) pooledNames(c *api.Configuration) []string {
	if name := storedName(c); name != "" {
		return []string{name}
	}
	return slices.DeleteFunc(possibleNames(c), func(name string) bool {
		return !api.InDomains(name, nil) && cluster.Present[name].Owner() != c.Key()
	})
}

// baseNames returns a pooled name, and the cut forms that it has in its devices' names if it is long.
// A device with a rarer length of digest gets a rule of its own.
func baseNames(pooled string) []string {
	names := []string{pooled}
	for _, size := range []int{api.DigestBytes, api.DigestBytes + 1} {
		names = append(names, digestSuffix.ReplaceAllString(api.DeviceResource(pooled, strings.Repeat("00", size)), ""))
	}
	return slices.Compact(names)
}

// owners decides who has each name.
func (cluster Cluster) owners() map[string]candidate {
	owners := map[string]candidate{}
	enter := func(name string, c candidate) {
		if c.beats(owners[name]) {
			owners[name] = c
		}
	}
	named := map[api.Key]string{}
	for _, c := range cluster.Configurations {
		named[c.Key()] = storedName(c)
		for _, pooled := range cluster.pooledNames(c) {
			for _, name := range baseNames(pooled) {
				enter(name, candidate{c, named[c.Key()] != ""})
			}
		}
	}
	pools := maps.Clone(owners)
	for _, device := range cluster.Devices {
		pooled, name := named[api.Key{Namespace: device.Namespace, Name: device.Spec.ConfigurationName}], device.Status.ResourceName
		if suffix := digestSuffix.FindString(name); pooled != "" && suffix != "" && name == api.DeviceResource(pooled, suffix[1:]) {
			enter(name, pools[pooled])
		}
	}
	return owners
}

// Plan gives each name the rule of its owner, and of nobody else.
func (cluster Cluster) Plan() Plan {
	owners := cluster.owners()
	plan := Plan{Rules: minimalRules(owners, cluster.Lingering), Obstacles: map[api.Key]Obstacle{}}
	if plan.Rules.size() > MaxBytes {
		plan.Rules = minimalRules(owners, nil)
		plan.shrink(owners)
	}
	for _, c := range cluster.Configurations {
		if !IsRestricted(c) {
			continue
		}
		pooled := storedName(c)
		if pooled == "" {
			plan.Obstacles[c.Key()] = Obstacle{ReasonUnnamed, "no agent has given the Configuration its resource name yet"}
			continue
		}
		for _, name := range baseNames(pooled) {
			// Configurations for different nodes may share a name, and then have to agree.
			if owner := owners[name].by; !slices.Equal(ruleOf(owner).namespaces(), ruleOf(c).namespaces()) {
				plan.Obstacles[c.Key()] = Obstacle{api.ReasonNameTaken, fmt.Sprintf(
					"%s also belongs to the older Configuration %s, which decides who may use it; allow the same namespaces, or choose another name",
					name, owner.Key())}
				break
			} else if obstacle, found := plan.Obstacles[owner.Key()]; found {
				plan.Obstacles[c.Key()] = obstacle
			}
		}
	}
	return plan
}

// minimalRules leaves out each rule that Rules.For, and so the policy, would arrive at without it.
func minimalRules(owners map[string]candidate, lingering Rules) Rules {
	rules := Rules{}
	for name, rule := range lingering {
		if owners[name].by == nil && !rule.isOpen() {
			rules[name] = rule
		}
	}
	made := map[*api.Configuration]Rule{}
	// A pooled name sorts ahead of those that would fall back on it.
	for _, name := range slices.Sorted(maps.Keys(owners)) {
		owner := owners[name].by
		if made[owner] == "" {
			made[owner] = ruleOf(owner)
		}
		if want, got := made[owner], rules.For(name); got != want && (!want.isOpen() || !got.isOpen()) {
			rules[name] = want
		}
	}
	return rules
}

// shrink brings the rules within MaxBytes. It first empties the longest lists, and only then drops the newest rules.
func (p Plan) shrink(owners map[string]candidate) {
	names := map[*api.Configuration][]string{}
	for name := range p.Rules {
		names[owners[name].by] = append(names[owners[name].by], name)
	}
	latestFirst := slices.SortedFunc(maps.Keys(names), func(a, b *api.Configuration) int { return byAge(b, a) })
	listSize := func(c *api.Configuration) int { return len(p.Rules[names[c][0]]) - len(c.Key().String()) }
	longestFirst := slices.SortedStableFunc(slices.Values(latestFirst), func(a, b *api.Configuration) int {
		return cmp.Compare(listSize(b), listSize(a))
	})
	excess := p.Rules.size() - MaxBytes
	full := fmt.Sprintf("the rules of all Configurations are over %d KiB, ", MaxBytes>>10)
	for _, c := range longestFirst {
		if excess > 0 && IsRestricted(c) && listSize(c) > 0 {
			excess -= listSize(c) * len(names[c])
			for _, name := range names[c] {
				p.Rules[name] = Rule(c.Key().String())
			}
			p.Obstacles[c.Key()] = Obstacle{api.ReasonLimitExceeded, full +
				"so only this one's own namespace is allowed, and no slot is offered; shorten the lists"}
		}
	}
	for _, c := range latestFirst {
		if excess <= 0 {
			return
		}
		for _, name := range names[c] {
			excess -= entrySize(name, p.Rules[name])
			delete(p.Rules, name)
		}
		p.Obstacles[c.Key()] = Obstacle{api.ReasonLimitExceeded, full +
			"so this one has none, and any namespace may use it; restrict fewer Configurations"}
	}
}
