package multicast

import (
	"cmp"
	"net/netip"
)

// CompareAddresses puts first the address that a pod is most likely to reach. It is the same on all nodes.
func CompareAddresses(a, b netip.Addr) int { return cmp.Or(Rank(a)-Rank(b), a.Compare(b)) }

// Rank is lower for better kinds of address: IPv4, IPv6, then the link-local ones of each.
func Rank(address netip.Addr) int {
	r := 0
	if address.IsLinkLocalUnicast() {
		r += 2
	}
	if address.Is6() {
		r++
	}
	return r
}
