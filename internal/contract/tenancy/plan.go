package tenancy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// ReasonUnnamed is the one obstacle that usually passes by itself.
const ReasonUnnamed api.Reason = "Pending"

// The reasons for which no list at all is in force.
const (
	ReasonPolicyMissing   = "PolicyMissing"
	ReasonRulesNotWritten = "RulesNotWritten"
	// ReasonEarlierPods is for a list that is in force, while pods that had a device before it run on.
	ReasonEarlierPods = "EarlierPods"
)

// Obstacle is why a Configuration's list is not among the rules as it stands.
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

// claim is a Configuration's wish to decide over a resource name.
type claim struct {
	by *api.Configuration
	// stored is set if an agent gave it the name.
	stored bool
}

// beats follows the agents' order, so that a name's rule is that of the Configuration which has the name.
func (c claim) beats(other claim) bool {
	if other.by == nil || c.stored != other.stored {
		return other.by == nil || c.stored
	}
	return byAge(c.by, other.by) < 0
}

func byAge(a, b *api.Configuration) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
}

// storedName believes only a name that the Configuration could have been given.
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

// pooledNames runs ahead of the agents where it can. Only they know the allowed domains, so a name
// outside akri.sh, such as another plugin's, counts once one of them has stored it.
func (cluster Cluster) pooledNames(c *api.Configuration) []string {
	if name := storedName(c); name != "" {
		return []string{name}
	}
	return slices.DeleteFunc(possibleNames(c), func(name string) bool {
		return !api.InDomains(name, nil) && cluster.Present[name].Owner() != c.Key()
	})
}

// stems returns a pooled name, and the cut forms that it has in its devices' names if it is long.
// A device with a rarer length of digest gets a rule of its own.
func stems(pooled string) []string {
	names := []string{pooled}
	for _, size := range []int{api.DigestBytes, api.DigestBytes + 1} {
		names = append(names, digestSuffix.ReplaceAllString(api.DeviceResource(pooled, strings.Repeat("00", size)), ""))
	}
	return slices.Compact(names)
}

// owners decides who has each name.
func (cluster Cluster) owners() map[string]claim {
	owners := map[string]claim{}
	enter := func(name string, c claim) {
		if c.beats(owners[name]) {
			owners[name] = c
		}
	}
	named := map[api.Key]string{}
	for _, c := range cluster.Configurations {
		named[c.Key()] = storedName(c)
		for _, pooled := range cluster.pooledNames(c) {
			for _, name := range stems(pooled) {
				enter(name, claim{c, named[c.Key()] != ""})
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
	plan := Plan{Rules: write(owners, cluster.Lingering), Obstacles: map[api.Key]Obstacle{}}
	if plan.Rules.size() > MaxBytes {
		plan.Rules = write(owners, nil)
		plan.fit(owners)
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
		for _, name := range stems(pooled) {
			// Configurations for different nodes may share a name, and then have to agree.
			if owner := owners[name].by; !slices.Equal(ruleOf(owner).namespaces(), ruleOf(c).namespaces()) {
				plan.Obstacles[c.Key()] = Obstacle{api.ReasonNameTaken, fmt.Sprintf(
					"%s also belongs to the older Configuration %s, which decides who may use it; allow the same namespaces, or choose another name", name, owner.Key())}
				break
			} else if obstacle, found := plan.Obstacles[owner.Key()]; found {
				plan.Obstacles[c.Key()] = obstacle
			}
		}
	}
	return plan
}

// write leaves out each rule that the policy would arrive at anyway.
func write(owners map[string]claim, lingering Rules) Rules {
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

// fit first closes the resources with the longest lists, and only then gives up the latest rules.
func (p Plan) fit(owners map[string]claim) {
	names := map[*api.Configuration][]string{}
	for name := range p.Rules {
		names[owners[name].by] = append(names[owners[name].by], name)
	}
	latestFirst := slices.SortedFunc(maps.Keys(names), func(a, b *api.Configuration) int { return byAge(b, a) })
	listSize := func(c *api.Configuration) int { return len(p.Rules[names[c][0]]) - len(c.Key().String()) }
	longestFirst := slices.SortedStableFunc(slices.Values(latestFirst), func(a, b *api.Configuration) int { return cmp.Compare(listSize(b), listSize(a)) })
	excess := p.Rules.size() - MaxBytes
	full := fmt.Sprintf("the rules of all Configurations are over %d KiB, ", MaxBytes>>10)
	for _, c := range longestFirst {
		if excess > 0 && IsRestricted(c) && listSize(c) > 0 {
			excess -= listSize(c) * len(names[c])
			for _, name := range names[c] {
				p.Rules[name] = Rule(c.Key().String())
			}
			p.Obstacles[c.Key()] = Obstacle{api.ReasonLimitExceeded, full + "so only this one's own namespace is allowed, and no slot is offered; shorten the lists"}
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
		p.Obstacles[c.Key()] = Obstacle{api.ReasonLimitExceeded, full + "so this one has none, and any namespace may use it; restrict fewer Configurations"}
	}
}
