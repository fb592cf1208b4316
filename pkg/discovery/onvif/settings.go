package onvif

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/internal/discovery/network/wsdiscovery"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	defaultInterval    = 10 * time.Second
	maxAddresses       = 1000
	maxIntervalSeconds = 24 * 60 * 60
)

type settings struct {
	IPAddresses  *details.FilterSpec `yaml:"ipAddresses"`
	MACAddresses *details.FilterSpec `yaml:"macAddresses"`
	Scopes       *details.FilterSpec `yaml:"scopes"`
	UUIDs        *details.FilterSpec `yaml:"uuids"`
	Timeout      details.Text        `yaml:"discoveryTimeoutSeconds,harmless"`
	Interval     details.Text        `yaml:"scanIntervalSeconds,harmless"`
	Grace        details.Text        `yaml:"graceSeconds,harmless"`
	Interfaces   []details.Text      `yaml:"interfaces"`
	Multicast    *bool               `yaml:"multicast"`
	Addresses    []details.Text      `yaml:"addresses"`
	Streams      bool                `yaml:"streamUrls"`
}

// query is what one Configuration asks for.
type query struct {
	ips, macs, scopes, uuids details.Filter
	timeout, interval, grace time.Duration

	multicast  bool
	interfaces multicast.Selection
	addresses  []netip.AddrPort
	listed     map[netip.Addr]bool

	logins        logins
	loginWarnings []string

	describe, streams bool
}

func parse(r *details.Reader, request discovery.Request) *query {
	s := details.Read[settings](r, request.Details)
	q := &query{
		ips:        r.Filter("ipAddresses", s.IPAddresses, details.CompareAddress),
		macs:       r.Filter("macAddresses", s.MACAddresses, compareMAC),
		scopes:     r.Filter("scopes", s.Scopes, details.CompareExact),
		uuids:      r.Filter("uuids", s.UUIDs, compareUUID),
		grace:      r.Grace(s.Grace),
		interval:   r.Seconds("scanIntervalSeconds", s.Interval, defaultInterval, 1, maxIntervalSeconds),
		timeout:    r.ScanTime(s.Timeout, time.Second),
		multicast:  s.Multicast == nil || *s.Multicast,
		interfaces: multicast.Select(r, s.Interfaces),
		describe:   request.Describe,
		streams:    s.Streams,
	}
	q.readAddresses(r, s.Addresses)
	if !q.multicast && len(q.addresses) == 0 {
		r.Failf(details.Position{}, "with multicast: false, addresses is required: a list of the cameras' IP addresses")
	}
	q.logins, q.loginWarnings = readLogins(request.Properties)
	return q
}

func (q *query) readAddresses(r *details.Reader, written []details.Text) {
	q.listed = map[netip.Addr]bool{}
	for i, item := range r.AtMost("addresses", written, maxAddresses) {
		target, err := netip.ParseAddrPort(item.Word())
		if err != nil {
			address, _ := netip.ParseAddr(item.Word())
			target = netip.AddrPortFrom(address, wsdiscovery.Port)
		}
		address := target.Addr().Unmap()
		if !address.IsValid() || address.IsMulticast() || address.IsUnspecified() || target.Port() == 0 {
			// The item is not quoted, as it may be a URL with a password.
			r.Failf(item.Position, "addresses[%d] must be one camera's IP address, such as 192.0.2.10; add a UDP port only if it is not %d",
				i, wsdiscovery.Port)
		}
		if address.Is6() && address.IsLinkLocalUnicast() && address.Zone() == "" {
			r.Failf(item.Position, "addresses[%d] is link-local, so it needs an interface, as in %s%%eth0", i, address)
		}
		q.addresses, q.listed[address] = append(q.addresses, netip.AddrPortFrom(address, target.Port())), true
	}
}

func compareUUID(item string) (func(string) bool, error) {
	return details.CompareExact(wsdiscovery.Endpoint(item))
}

func compareMAC(item string) (func(string) bool, error) {
	wanted := plainMAC(item)
	if wanted == "" {
		return nil, errors.New("it must be a MAC address, such as 00:00:5e:00:53:01")
	}
	return func(value string) bool { return plainMAC(value) == wanted }, nil
}

// plainMAC gives all spellings of a MAC address the same one. It is empty for anything else.
func plainMAC(written string) string {
	address, err := net.ParseMAC(strings.TrimSpace(written))
	if err != nil {
		return ""
	}
	return address.String()
}
