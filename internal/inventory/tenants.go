package inventory

import (
	"slices"

	"github.com/petiole/petiole/pkg/configmap"
)

// restriction is a Configuration's spec.allowedNamespaces. An Allocate does not say which pod it is
// for, so no slot is granted while a pod of another namespace could be waiting for one.
type restriction struct {
	// allowed is the latest list, even that of a spec which is refused, since the controller goes by that.
	allowed []string
	// awaitsList is set until the controller has said that the list is in force.
	awaitsList bool
}

// restrict takes in a Configuration's list, before c has the entry's UID and generation.
func (c *Config) restrict(entry configmap.Entry) {
	if entry.Unreadable != "" {
		return
	}
	allowed := entry.Spec.AllowedNamespaces
	// An edit that was missed may have let others in for a while.
	followed := c.UID == entry.UID && entry.Generation >= c.generation && entry.Generation <= c.generation+1
	narrowed := len(c.allowed) == 0 || slices.ContainsFunc(c.allowed, func(name string) bool { return !slices.Contains(allowed, name) })
	switch {
	case len(allowed) == 0 || entry.ListInForce:
		c.awaitsList = false
	case entry.ListLapsed || narrowed || !followed:
		c.awaitsList = true
	}
	c.allowed = allowed
}

// MayGoToOtherNamespaces is true while the admission policy is not known to keep other namespaces from
// the resource under which c is offered.
func (c *Config) MayGoToOtherNamespaces(resource string) bool {
	return c.awaitsList || len(c.allowed) > 0 && resource != c.StoredName
}

// Allows reports whether pods of a namespace may have c's devices.
func (c *Config) Allows(namespace string) bool {
	return len(c.allowed) == 0 || namespace == c.Key.Namespace || slices.Contains(c.allowed, namespace)
}
