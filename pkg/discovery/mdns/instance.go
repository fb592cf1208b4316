package mdns

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxTXTEntries   = 100
	nameProperty    = "MDNS_NAME"
	portProperty    = "MDNS_PORT"
	addressProperty = "MDNS_IP_ADDRESS"
)

// instance is one service instance, as all interfaces together tell it.
type instance struct {
	name dnswire.Name
	// location has the SRV record's Target and Port. The Target is empty if there is none.
	location  dnswire.Data
	addresses []netip.Addr
	// retiring are addresses that the device has just withdrawn.
	retiring []netip.Addr
	txt      []string
	hasTXT   bool
	// askingTXT is set until a question for the TXT record has had time to be answered.
	askingTXT bool
	// settled is when the lack of a TXT record or an IPv4 address can no longer be one lost reply.
	settled time.Time
}

// instances returns those of the types, by folded name.
func instances(caches []*cache, types []dnswire.Name) map[dnswire.Name]*instance {
	found := map[dnswire.Name]*instance{}
	for _, c := range caches {
		for _, browsed := range types {
			for _, pointer := range c.entries(browsed, dnswire.PTR) {
				key := pointer.Target.Fold()
				if found[key] == nil {
					label, _ := pointer.Target.Cut()
					found[key] = &instance{name: dnswire.NewName(label) + baseType(browsed)}
				}
			}
		}
	}
	for key, i := range found {
		i.resolve(key, caches)
	}
	return found
}

func (i *instance) resolve(key dnswire.Name, caches []*cache) {
	// The newest record counts: an interface that missed a change still has the old one.
	newest := func(kind dnswire.Type) (best *entry) {
		for _, c := range caches {
			for _, e := range c.entries(key, kind) {
				if best == nil || e.heard.After(best.heard) {
					best = e
				}
			}
		}
		return best
	}
	if e := newest(dnswire.TXT); e != nil {
		i.txt, i.hasTXT = readTXT(e.Data), true
	}
	e := newest(dnswire.SRV)
	if e == nil {
		return
	}
	i.location = e.Data
	for _, c := range caches {
		if asked := c.interests[dnswire.Question{Name: key, Type: dnswire.TXT}]; asked != nil && asked.tries < 2 {
			i.askingTXT = !i.hasTXT
		}
		for _, address := range slices.Concat(c.entries(e.Target, dnswire.A), c.entries(e.Target, dnswire.AAAA)) {
			if address.replaced || address.goodbye {
				i.retiring = append(i.retiring, address.Address)
			} else {
				i.addresses = append(i.addresses, address.Address)
			}
		}
	}
	if i.addresses == nil {
		i.addresses = i.retiring
	}
	slices.SortFunc(i.addresses, multicast.CompareAddresses)
	i.addresses = slices.Compact(i.addresses)
	await := func(name dnswire.Name, kind dnswire.Type) {
		for _, c := range caches {
			if settled := c.settled(name, kind); settled.After(i.settled) {
				i.settled = settled
			}
		}
	}
	if !i.hasTXT {
		await(key, dnswire.TXT)
	}
	if !slices.ContainsFunc(i.addresses, netip.Addr.Is4) {
		await(e.Target, dnswire.A)
	}
}

// lostBestAddress reports whether only worse kinds of address than before's are left, though the device has not
// withdrawn that one. The records of a device that has fallen silent do not all expire at once.
func (i *instance) lostBestAddress(before discovery.Device) bool {
	old, err := netip.ParseAddr(before.Properties[addressProperty])
	return err == nil && multicast.Rank(i.addresses[0]) > multicast.Rank(old) && !slices.Contains(i.retiring, old)
}

// readTXT keeps the first entry of each key, as RFC 6763 says.
func readTXT(data dnswire.Data) []string {
	var entries []string
	seen := map[string]bool{}
	for _, entry := range data.Strings() {
		key, _, _ := strings.Cut(entry, "=")
		key = strings.ToLower(key)
		if key != "" && !seen[key] && len(entries) < maxTXTEntries {
			seen[key], entries = true, append(entries, entry)
		}
	}
	return entries
}

func (i *instance) addressTexts() []string {
	var texts []string
	for _, address := range i.addresses {
		// A link-local IPv6 address needs a zone, which differs from node to node, so it is a last resort.
		if !address.Is6() || !address.IsLinkLocalUnicast() || i.addresses[0].Is6() && i.addresses[0].IsLinkLocalUnicast() {
			texts = append(texts, address.String())
		}
	}
	return texts
}

// device prefers the first address that q's filter passes.
func (i *instance) device(q *query) discovery.Device {
	label, kind := i.name.Cut()
	addresses := i.addressTexts()
	properties := map[string]string{
		nameProperty:        variableValue(label),
		"MDNS_SERVICE_TYPE": strings.TrimSuffix(kind.String(), ".local"),
		"MDNS_HOST":         i.location.Target.Fold().String(),
		portProperty:        strconv.Itoa(int(i.location.Port)),
		addressProperty:     addresses[max(0, slices.IndexFunc(addresses, func(a string) bool { return q.ips.Passes(a) }))],
		"MDNS_IP_ADDRESSES": strings.Join(addresses, ","),
	}
	for _, entry := range i.txt {
		key, value, _ := strings.Cut(entry, "=")
		name := "MDNS_TXT_" + strings.Map(variableLetter, key)
		properties[name] = cmp.Or(properties[name], variableValue(value))
	}
	device := discovery.Device{ID: i.name.String(), Identity: identity(i.name), Shared: true, Properties: properties}
	if q.describe {
		device.Attributes = map[string]string{
			"name": properties[nameProperty], "address": properties[addressProperty], "servicePort": properties[portProperty],
		}
		for name, key := range q.txtAttributes {
			device.Attributes[name] = i.txtValue(key) // Even if it is empty: a selector fails on a missing attribute.
		}
	}
	return device
}

func (i *instance) txtValue(wanted string) string {
	for _, entry := range i.txt {
		if key, value, _ := strings.Cut(entry, "="); strings.EqualFold(key, wanted) {
			return variableValue(value)
		}
	}
	return ""
}

// identity keeps the case of the instance's own label only.
func identity(name dnswire.Name) api.Identity {
	label, kind := name.Cut()
	written := (dnswire.NewName(label) + kind.Fold()).String()
	return api.Identity{Serial: written, Port: written}
}

func variableLetter(r rune) rune {
	switch {
	case 'a' <= r && r <= 'z':
		return r - 'a' + 'A'
	case 'A' <= r && r <= 'Z' || '0' <= r && r <= '9':
		return r
	}
	return '_'
}

// variableValue spells out bytes that neither the environment nor JSON can carry.
func variableValue(value string) string {
	if !utf8.ValidString(value) {
		quoted := strconv.Quote(value)
		return quoted[1 : len(quoted)-1]
	}
	return text.Printable(value)
}
