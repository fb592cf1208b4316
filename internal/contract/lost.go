package contract

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

// DismissedAnnotation on a Configuration lists the lost devices to forget. NAME@TIME is the loss with that
// lastSeen or an earlier one, NAME is every loss of that device, and * is every loss of any.
const DismissedAnnotation = api.Group + "/dismissed"

// Dismissals are the entries of DismissedAnnotation, by name. The zero time stands for every loss.
type Dismissals map[string]time.Time

// DismissalsOf leaves out an entry whose time cannot be read, so that a slip silences nothing.
func DismissalsOf(config *api.Configuration) Dismissals {
	dismissals := Dismissals{}
	for _, entry := range text.Split(config.Annotations[DismissedAnnotation]) {
		name, written, hasTime := strings.Cut(entry, "@")
		until, err := time.Parse(time.RFC3339, written)
		if name != "" && (!hasTime || err == nil && !until.IsZero()) {
			dismissals.Add(name, until)
		}
	}
	return dismissals
}

// Add keeps whichever of two entries for a name covers more.
func (d Dismissals) Add(name string, until time.Time) {
	if before, listed := d[name]; !listed || until.IsZero() || !before.IsZero() && until.After(before) {
		d[name] = until
	}
}

// Cover reports whether a loss is dismissed.
func (d Dismissals) Cover(lost api.DeviceRecord) bool {
	return slices.ContainsFunc([]string{lost.Name, "*"}, func(name string) bool {
		until, listed := d[name]
		return listed && (until.IsZero() || !lost.LastSeen.After(until))
	})
}

// String is the annotation's value.
func (d Dismissals) String() string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(d)) {
		if until := d[name]; until.IsZero() {
			entries = append(entries, name)
		} else {
			entries = append(entries, name+"@"+until.Format(time.RFC3339Nano))
		}
	}
	return strings.Join(entries, ",")
}

// LostDevices leaves out those whose dismissal the controller has yet to act on.
func LostDevices(config *api.Configuration) []api.DeviceRecord {
	if len(config.Status.LostDevices) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(config.Status.LostDevices), DismissalsOf(config).Cover)
}

// NameAndAddress picks from a network device's properties what people know it by.
func NameAndAddress(properties map[string]string) (name, address string) {
	name = cmp.Or(properties["ONVIF_DEVICE_NAME"], properties["MDNS_NAME"], properties["OPCUA_APPLICATION_NAME"])
	address = cmp.Or(properties["ONVIF_DEVICE_IP_ADDRESS"], properties["MDNS_IP_ADDRESS"])
	if server, err := url.Parse(properties["OPCUA_DISCOVERY_URL"]); address == "" && err == nil {
		address = server.Host
	}
	const maxBytes = 64
	return text.Cut(name, maxBytes), text.Cut(address, maxBytes)
}
