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
	"github.com/petiole/petiole/internal/discovery/presence"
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
}

func parse(request discovery.Request, mode details.Mode) (*query, []error, error) {
	s, warnings, err := details.Decode[settings](request.Details, mode)
	if err != nil {
		return nil, warnings, err
	}
	q := &query{multicast: s.Multicast == nil || *s.Multicast}
	for _, f := range []struct {
		name    string
		spec    *details.FilterSpec
		compare details.Comparison
		into    *details.Filter
	}{
		{"ipAddresses", s.IPAddresses, details.CompareAddress, &q.ips},
		{"macAddresses", s.MACAddresses, compareMAC, &q.macs},
		{"scopes", s.Scopes, details.CompareExact, &q.scopes},
		{"uuids", s.UUIDs, compareUUID, &q.uuids},
	} {
		var more []error
		*f.into, more, err = f.spec.Compile(f.name, f.compare)
		if err != nil {
			return nil, warnings, err
		}
		warnings = append(warnings, more...)
	}
	more, err := q.readTimes(s)
	warnings = append(warnings, more...)
	if err != nil {
		return nil, warnings, err
	}
	q.interfaces, err = multicast.Select(s.Interfaces)
	if err != nil {
		return nil, warnings, err
	}
	if err := q.readAddresses(s.Addresses); err != nil {
		return nil, warnings, err
	}
	if !q.multicast && len(q.addresses) == 0 {
		return nil, warnings, details.Missing("with multicast: false, addresses is required: a list of the cameras' IP addresses")
	}
	q.logins, q.loginWarnings = readLogins(request.Properties)
	return q, warnings, nil
}

func (q *query) readTimes(s settings) (warnings []error, err error) {
	q.grace, err = presence.Grace(s.Grace)
	if err != nil {
		return nil, err
	}
	q.interval, err = details.Seconds("scanIntervalSeconds", s.Interval, defaultInterval, 1, maxIntervalSeconds)
	if err != nil {
		return nil, err
	}
	q.timeout, warnings, err = multicast.ScanTime(s.Timeout, time.Second)
	return warnings, err
}

func (q *query) readAddresses(written []details.Text) error {
	if len(written) > maxAddresses {
		return written[maxAddresses].Errorf("there are %d addresses; the limit is %d", len(written), maxAddresses)
	}
	q.listed = map[netip.Addr]bool{}
	for i, item := range written {
		word := strings.TrimSpace(item.Value)
		target, err := netip.ParseAddrPort(word)
		if err != nil {
			address, _ := netip.ParseAddr(word)
			target = netip.AddrPortFrom(address, wsdiscovery.Port)
		}
		address := target.Addr().Unmap()
		if !address.IsValid() || address.IsMulticast() || address.IsUnspecified() || target.Port() == 0 {
			// The item is not quoted, as it may be a URL with a password.
			return item.Errorf("addresses[%d] must be one camera's IP address, such as 192.0.2.10; add a UDP port only if it is not %d",
				i, wsdiscovery.Port)
		}
		if address.Is6() && address.IsLinkLocalUnicast() && address.Zone() == "" {
			return item.Errorf("addresses[%d] is link-local, so it needs an interface, as in %s%%eth0", i, address)
		}
		q.addresses, q.listed[address] = append(q.addresses, netip.AddrPortFrom(address, target.Port())), true
	}
	return nil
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
