package onvif

import (
	"cmp"
	"encoding/xml"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/internal/discovery/network/wsdiscovery"
)

const (
	transmitterSpace = "http://www.onvif.org/ver10/network/wsdl"
	transmitterType  = "NetworkVideoTransmitter"
	deviceSpace      = "http://www.onvif.org/ver10/device/wsdl"
	deviceType       = "Device"
	scopePrefix      = "onvif://www.onvif.org/"
	// usualService is the path that ONVIF fixes for the device service.
	usualService = "http://camera/onvif/device_service"

	maxUUIDBytes   = 256
	maxScopesBytes = 8 << 10
	maxXAddrs      = 16
	maxXAddrBytes  = 512
)

// description is what a camera says of itself. It does not change once made.
type description struct {
	scopes   string
	services []service
}

// service is one XAddr.
type service struct {
	url string
	// host is not valid if the XAddr has a name there.
	host netip.Addr
}

// isCamera tells cameras from printers and computers, and from ONVIF's door controllers and recorders.
func isCamera(target wsdiscovery.Target) bool {
	has := func(space, local string) bool {
		return slices.Contains(target.Types, xml.Name{Space: space, Local: local}) || slices.Contains(target.Types, xml.Name{Local: local})
	}
	if has(transmitterSpace, transmitterType) {
		return true
	}
	mayBeONVIF := len(target.Types) == 0 || has(deviceSpace, deviceType)
	return mayBeONVIF && slices.ContainsFunc(strings.Fields(target.Scopes), func(scope string) bool {
		switch strings.ToLower(strings.TrimPrefix(scope, scopePrefix)) {
		case "type/video_encoder", "type/network_video_transmitter", "type/networkvideotransmitter", "profile/streaming", "profile/t":
			return true
		}
		return false
	})
}

func describe(target wsdiscovery.Target) *description {
	d := &description{scopes: target.Scopes}
	for _, xaddr := range target.XAddrs {
		parsed, ok := parseXAddr(xaddr)
		if !ok || len(d.services) == maxXAddrs {
			continue
		}
		host, _ := netip.ParseAddr(parsed.Hostname())
		d.services = append(d.services, service{url: parsed.String(), host: host.WithZone("").Unmap()})
	}
	// Plain HTTP is first: it is what Akri names, and cameras have no certificate that a pod would trust.
	slices.SortFunc(d.services, func(a, b service) int { return strings.Compare(a.url, b.url) })
	return d
}

// parseXAddr drops a login.
func parseXAddr(xaddr string) (parsed *url.URL, ok bool) {
	parsed, err := url.Parse(xaddr)
	if err != nil { // Some write a zone without escaping its %.
		parsed, err = url.Parse(strings.Replace(xaddr, "%", "%25", 1))
	}
	if err != nil || len(xaddr) > maxXAddrBytes || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, false
	}
	parsed.User = nil
	return parsed, true
}

// joinHost takes an empty port too.
func joinHost(host, port string) string { return strings.TrimSuffix(net.JoinHostPort(host, port), ":") }

func (d *description) equal(other *description) bool {
	return d.scopes == other.scopes && slices.Equal(d.services, other.services)
}

func (d *description) lists(address netip.Addr) bool {
	return slices.ContainsFunc(d.services, func(s service) bool { return s.host == address.WithZone("") })
}

// urlAt returns the XAddr for host. If none has it, they are stale or wrong, and only port and path are kept.
func (d *description) urlAt(host netip.Addr) string {
	best := usualService
	if len(d.services) > 0 {
		best = d.services[max(0, slices.IndexFunc(d.services, func(s service) bool { return s.host == host.WithZone("") }))].url
	}
	parsed, err := url.Parse(best)
	if err != nil {
		parsed, _ = url.Parse(usualService)
	}
	parsed.Host = joinHost(host.String(), parsed.Port())
	return parsed.String()
}

// scopeList has the words, which Akri compares, and also the scopes that a raw space has split.
func (d *description) scopeList() []string {
	words := strings.Fields(d.scopes)
	list := slices.Clone(words)
	for start := 0; start < len(words); {
		end := start + 1
		for end < len(words) && !strings.Contains(words[end], "://") {
			end++
		}
		if end > start+1 {
			list = append(list, strings.Join(words[start:end], " "))
		}
		start = end
	}
	return list
}

// routeKey is one way by which a camera is heard.
type routeKey struct {
	uuid   string
	iface  multicast.Interface
	sender netip.Addr
}

type route struct {
	routeKey
	*description
	// since is when the route was first heard, or last announced.
	since, last time.Time
}

// camera is all routes with one UUID.
type camera []route

// current leaves out an address that has been silent since another took its place.
func (c camera) current() camera {
	return slices.DeleteFunc(slices.Clone(c), func(old route) bool {
		return slices.ContainsFunc(c, func(r route) bool {
			return r.sender.Is6() == old.sender.Is6() && r.since.After(old.last) && !r.lists(old.sender)
		})
	})
}

// addresses are those that filters judge: the senders, and whatever the camera lists.
func (c camera) addresses() []string {
	var addresses []string
	for _, r := range c {
		addresses = append(addresses, r.sender.WithZone("").String())
		for _, s := range r.services {
			if usable(s.host) {
				addresses = append(addresses, s.host.String())
			}
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

func usable(address netip.Addr) bool {
	return address.IsGlobalUnicast() || address.IsLinkLocalUnicast()
}

// choice is the address that pods get, and the route by which we reach the camera ourselves.
type choice struct {
	route
	host netip.Addr
}

// choose prefers what the user's filter names, then what has answered. It does not depend on the
// order of replies or of XAddrs.
func (c camera) choose(wanted func(...string) bool) choice {
	var choices []choice
	for _, r := range c {
		choices = append(choices, choice{r, r.sender.WithZone("")})
		if r.sender.Is6() && r.sender.IsLinkLocalUnicast() { // A camera answers IPv6 multicast from this address, whatever else it has.
			for _, s := range r.services {
				if s.host.IsGlobalUnicast() {
					choices = append(choices, choice{r, s.host})
				}
			}
		}
	}
	first := func(a, b bool) int {
		switch {
		case a == b:
			return 0
		case a:
			return -1
		}
		return 1
	}
	answered := func(c choice) bool { return c.host == c.sender && !c.host.IsLinkLocalUnicast() }
	return slices.MinFunc(choices, func(a, b choice) int {
		return cmp.Or(
			first(wanted(a.host.String()), wanted(b.host.String())),
			first(answered(a), answered(b)),
			first(a.host.Is4() && a.host == a.sender, b.host.Is4() && b.host == b.sender),
			multicast.CompareAddresses(a.host, b.host),
			a.sender.Compare(b.sender),
			strings.Compare(a.iface.Name, b.iface.Name))
	})
}
