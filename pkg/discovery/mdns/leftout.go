package mdns

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/network/dnswire"
)

// hear takes in one packet, and notes why if it answers a question in vain.
func (c *cache) hear(packet []byte, from netip.AddrPort, now time.Time) {
	records, err := dnswire.ParseResponse(packet) // The records before a fault are good.
	if from.Port() != port {
		for _, record := range records {
			if i := c.interests[dnswire.Question{Name: record.Name.Fold(), Type: record.Type}]; i != nil {
				c.leaveOut(i, fmt.Sprintf("%s sent it from UDP port %d, and RFC 6762 allows only %d", from.Addr(), from.Port(), port), now)
			}
		}
		return
	}
	c.add(records, now)
	if err == nil {
		return
	}
	for key, i := range c.interests {
		if key.Type == dnswire.PTR {
			c.leaveOut(i, fmt.Sprintf("it may be in a packet from %s that cannot be read: %v", from.Addr(), err), now)
		}
	}
}

// implausible says why a record cannot lead to a service, or returns "".
func implausible(key dnswire.Question, record dnswire.Record) string {
	switch address := record.Address; record.Type {
	case dnswire.PTR:
		if _, parent := record.Target.Cut(); parent.Fold() != baseType(key.Name) {
			return fmt.Sprintf(`"%s" is not one label followed by %s`, record.Target, baseType(key.Name))
		}
	case dnswire.SRV:
		if record.Target == "" {
			return "its SRV record has no host"
		}
	case dnswire.A, dnswire.AAAA:
		if address.Is4In6() || !address.IsGlobalUnicast() && !address.IsLinkLocalUnicast() {
			return fmt.Sprintf("a pod cannot reach the address %s", address)
		}
	}
	return ""
}

// leaveOut keeps the first cause, so that a stream of bad answers does not make a stream of reports.
func (c *cache) leaveOut(i *interest, cause string, now time.Time) {
	if i.leftOut == "" {
		i.leftOut, i.leftOutUntil, c.changed = cause, now.Add(maxTTL), true
	}
}

// leftOut returns why an answer about a name was not kept, or "".
func leftOut(caches []*cache, name dnswire.Name, kinds ...dnswire.Type) string {
	for _, c := range caches {
		for _, kind := range kinds {
			if i := c.interests[dnswire.Question{Name: name.Fold(), Type: kind}]; i != nil && i.leftOut != "" {
				return i.leftOut
			}
		}
	}
	return ""
}

// unanswered explains an empty list by the answers that named no instance, or by the lack of any.
func unanswered(caches []*cache, types []dnswire.Name) (misses []string) {
	var silent []string
	for _, browsed := range types {
		answered := slices.ContainsFunc(caches, func(c *cache) bool { return len(c.entries(browsed, dnswire.PTR)) > 0 })
		if cause := leftOut(caches, browsed, dnswire.PTR); cause != "" {
			misses = append(misses, fmt.Sprintf("an answer for %s is left out: %s", browsed, cause))
		} else if !answered {
			silent = append(silent, browsed.String())
		}
	}
	if len(silent) == len(types) {
		misses = append(misses, "nothing has answered for "+strings.Join(silent, ", ")+
			"; mDNS does not cross routers, and the node's firewall must allow UDP port 5353")
	}
	return misses
}
