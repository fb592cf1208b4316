package scan

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	uuidProperty = "ONVIF_DEVICE_UUID"
	mdnsPort     = 5353
	// The mdns handler takes typesPerQuery.
	maxServiceTypes, typesPerQuery = 192, 64
	// A responder is silent for a second after it has answered anyone, and takes up to 120 ms to answer.
	askAgain, lastAnswers = 1100 * time.Millisecond, 300 * time.Millisecond
)

// network lists the cameras and the mDNS services. It uses no login. What fails becomes a warning.
func (h Host) network(ctx context.Context) (units []unit.Unit, warnings []string) {
	if ctx.Err() != nil {
		return nil, []string{context.Cause(ctx).Error()}
	}
	types, err := h.serviceTypes(ctx)
	if err != nil {
		warnings = append(warnings, "mdns: "+err.Error())
	}
	queries := []Query{{Handler: unit.ONVIF}}
	for some := range slices.Chunk(types, typesPerQuery) {
		queries = append(queries, browse(some...))
	}
	outcomes, err := h.try(ctx, queries)
	if err != nil {
		return nil, append(warnings, err.Error())
	}
	for i, outcome := range outcomes {
		bus := queries[i].Handler
		if outcome.Error != "" {
			warnings = append(warnings, bus+": "+outcome.Error)
		}
		for _, device := range outcome.Devices {
			u := describe(bus, device)
			for _, offered := range h.Offered {
				if offered.Device.Shared && networkName(offered.Device) == networkName(device) {
					mark(&u, offered.Configuration)
				}
			}
			units = append(units, u)
		}
	}
	return units, warnings
}

// networkName is the same for all who see a device. Its Identity is not, since the inventory adds the sharing scope,
// and nor is a camera's ID, which has the address that a filter chose.
func networkName(device discovery.Device) string {
	return cmp.Or(device.Properties[uuidProperty], device.ID)
}

func browse(types ...string) Query {
	return Query{Handler: unit.MDNS, Details: "serviceTypes: [" + strings.Join(types, ", ") + "]"}
}

func describe(bus string, device discovery.Device) unit.Unit {
	name, address := device.Attributes["name"], device.Attributes["address"]
	if bus == unit.MDNS {
		return unit.Unit{Bus: bus, Name: name, IDs: device.Properties["MDNS_SERVICE_TYPE"], Serial: device.Identity.Serial, Port: address}
	}
	if hardware := device.Attributes["hardware"]; name != "" && !strings.Contains(name, hardware) {
		name += " (" + hardware + ")"
	}
	return unit.Unit{Bus: bus, Name: cmp.Or(name, device.Attributes["hardware"], "camera"), Serial: device.Properties[uuidProperty], Port: address}
}

// serviceTypes asks which types there are, as in RFC 6763, section 9. With an error it returns those that it has.
func (h Host) serviceTypes(ctx context.Context) (types []string, err error) {
	ctx, stop := context.WithTimeout(ctx, askAgain+lastAnswers)
	var readers errgroup.Group
	network := multicast.Open(multicast.Protocol{
		Group4: netip.AddrPortFrom(netip.MustParseAddr("224.0.0.251"), mdnsPort),
		Group6: netip.AddrPortFrom(netip.MustParseAddr("ff02::fb"), mdnsPort),
		Hops:   255,
	}, slog.New(slog.DiscardHandler), func(read func(context.Context) error) {
		readers.Go(async.Guarded(func() error { return read(ctx) }))
	})
	end := sync.OnceValue(func() error {
		stop()
		network.Close()
		return readers.Wait()
	})
	defer end() //nolint:errcheck // This is for a panic; the error is returned below.

	everyType := dnswire.NewName("_services", "_dns-sd", "_udp", "local")
	ask := func() {
		for _, iface := range network.Interfaces() {
			network.Send(iface, dnswire.Queries([]dnswire.Question{{Name: everyType, Type: dnswire.PTR}}, nil)[0])
		}
	}
	network.Sync([]multicast.Selection{{}})
	ask()
	found := map[string]bool{}
	for again := time.After(askAgain); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-again:
			ask()
		case <-network.Ready():
		}
		for _, packet := range network.Take() {
			records, _ := dnswire.ParseResponse(packet.Data) // The records before a fault are good.
			for _, record := range records {
				if record.Type == dnswire.PTR && record.TTL > 0 && record.Name.Fold() == everyType && len(found) <= maxServiceTypes {
					h.addType(found, record.Target)
				}
			}
		}
	}
	_, err = network.Health(multicast.Selection{})
	types = slices.Sorted(maps.Keys(found))
	if len(types) > maxServiceTypes {
		types, err = types[:maxServiceTypes], fmt.Errorf("there are over %d service types, and the rest are left out", maxServiceTypes)
	}
	return types, cmp.Or(err, end())
}

// addType takes only what the handler does, so that one odd responder does not spoil the query for all.
func (h Host) addType(found map[string]bool, name dnswire.Name) {
	word := strings.TrimSuffix(name.Fold().String(), ".local")
	if found[word] || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789_-.") != "" {
		return
	}
	if _, err := h.Handlers[unit.MDNS].Validate(browse(word).Details); err == nil {
		found[word] = true
	}
}
