// Package tenancy turns spec.allowedNamespaces into the rules that deploy/tenant-policy.yaml enforces.
// It does no I/O.
package tenancy

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// The names that the policy knows too.
const (
	// Name is that of the policy, and of the ServiceAccount whose annotations hold the rules.
	Name = "petiole-tenants"
	// HashAnnotation tells one set of rules from another.
	HashAnnotation = api.Group + "/rules-hash"
	// ProbeAnnotation is one that the policy refuses to the controller. ProbeAnswer reads the refusal.
	ProbeAnnotation = api.Group + "/probe"

	rulePrefix = "rule."
	everyone   = "*"
)

// MaxBytes leaves room for others within the 256 KiB of an object's annotations.
const MaxBytes = 250 << 10

var digestSuffix = regexp.MustCompile(`-([0-9a-f]{2}){3,16}$`)

// ProbeAnswer returns the hash of the rules that the policy has loaded, if err is its refusal of ProbeAnnotation.
// An admission policy can answer only with a message, so this reads the one in deploy/tenant-policy.yaml.
func ProbeAnswer(err error) (hash string, answered bool) {
	if err == nil {
		return "", false
	}
	_, hash, answered = strings.Cut(err.Error(), "in force:")
	return strings.TrimSpace(hash), answered
}

// Rule is a Configuration's key, then the other namespaces that it allows, or *, with spaces between.
type Rule string

func ruleOf(c *api.Configuration) Rule {
	others := []string{everyone}
	if IsRestricted(c) {
		others = slices.Compact(slices.Sorted(slices.Values(c.Spec.AllowedNamespaces)))
		others = slices.DeleteFunc(others, func(name string) bool { return name == c.Namespace })
	}
	return Rule(strings.Join(append([]string{c.Key().String()}, others...), " "))
}

// IsRestricted reports whether a Configuration lists namespaces.
func IsRestricted(c *api.Configuration) bool { return len(c.Spec.AllowedNamespaces) > 0 }

// Owner is the Configuration that the rule is from.
func (r Rule) Owner() (key api.Key) {
	owner, _, _ := strings.Cut(string(r), " ")
	key.Namespace, key.Name, _ = strings.Cut(owner, "/")
	return key
}

func (r Rule) isOpen() bool { return r == "" || strings.HasSuffix(string(r), " "+everyone) }

// Allows decides as the policy does.
func (r Rule) Allows(namespace string) bool {
	return r.isOpen() || r.Owner().Namespace == namespace || strings.Contains(string(r)+" ", " "+namespace+" ")
}

func (r Rule) namespaces() []string {
	words := strings.Split(string(r), " ")
	words[0] = r.Owner().Namespace
	slices.Sort(words)
	return words
}

// Rules are by resource name. A pooled resource's rule covers its devices' too.
type Rules map[string]Rule

// Read picks the rules out of annotations.
func Read(annotations map[string]string) Rules {
	rules := Rules{}
	for key, value := range annotations {
		if name, found := strings.CutPrefix(key, rulePrefix); found && strings.Contains(name, "/") {
			rules[name] = Rule(value)
		}
	}
	return rules
}

// For finds a resource's rule as the policy does. It is empty if there is none.
func (r Rules) For(resource string) Rule {
	if rule, found := r[resource]; found {
		return rule
	}
	return r[digestSuffix.ReplaceAllString(resource, "")]
}

// Hash is empty for no rules.
func (r Rules) Hash() string {
	const hashBytes = 8
	if len(r) == 0 {
		return ""
	}
	var all strings.Builder
	for _, name := range slices.Sorted(maps.Keys(r)) {
		all.WriteString(name + "=" + string(r[name]) + "\n")
	}
	return api.Digest(all.String(), "", hashBytes)
}

// Changes returns the annotations that turn before into r, as in a merge patch: nil removes.
func (r Rules) Changes(before Rules) map[string]*string {
	changes := map[string]*string{HashAnnotation: nil, ProbeAnnotation: nil}
	for name := range before {
		if _, kept := r[name]; !kept {
			changes[rulePrefix+name] = nil
		}
	}
	for name, rule := range r {
		if before[name] != rule {
			changes[rulePrefix+name] = new(string(rule))
		}
	}
	if len(r) > 0 {
		changes[HashAnnotation] = new(r.Hash())
	}
	return changes
}

func entrySize(name string, rule Rule) int { return len(rulePrefix) + len(name) + len(rule) }

func (r Rules) size() (bytes int) {
	for name, rule := range r {
		bytes += entrySize(name, rule)
	}
	return bytes
}
