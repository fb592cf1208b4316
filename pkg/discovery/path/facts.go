package path

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// facts are what sysfs knows of a device file. The zero value is for one that it does not know.
type facts struct {
	info  fs.FileInfo
	place sysfs.Place
	// onBus is false for a virtual device, whose name is all that it has.
	onBus bool
	// These two are set for a device file of a USB unit.
	unpaired   api.Identity
	attachment string
	// attributes are set only if the query asks for them.
	attributes map[string]string
}

func (f facts) usb() bool { return f.unpaired.Port != "" }

// file returns the device file that tells what m is. A directory such as /dev/dvb/adapter0 is one thing, as its
// number shows, and /dev/snd is not.
func (m match) file() match {
	if m.inside != nil && path.Dir(m.inside.target) == m.target && strings.TrimRight(m.target, "0123456789") != m.target {
		return *m.inside
	}
	return m
}

func (l *look) factsOf(file match) (facts, error) {
	if file.mount || hostfs.Number(file.info) == "" {
		return facts{}, nil
	}
	if known, ok := l.facts[file.target]; ok {
		return known, nil
	}
	known, ok := l.earlierFacts[file.target]
	if !ok || !os.SameFile(known.info, file.info) || !known.info.ModTime().Equal(file.info.ModTime()) {
		if l.index == nil {
			l.index = sysfs.NewIndex(l.root)
		}
		entry, err := l.index.Lookup(hostfs.Number(file.info))
		if err != nil || entry == nil {
			return facts{}, err
		}
		reader := l.index.Reader()
		known = facts{info: file.info, place: reader.Place(entry), onBus: !entry.Virtual(), attachment: reader.Attachment(entry)}
		if entry.Unit() != nil {
			known.unpaired = reader.UnpairedIdentity(entry)
		}
		if l.describe {
			known.attributes = reader.Attributes(entry)
		}
		if err := reader.Err(); err != nil {
			return facts{}, err
		}
	}
	l.facts[file.target] = known
	return known, nil
}

func (l *look) addFacts(device *discovery.Device, main match) error {
	file := main.file()
	if group := hostfs.Group(file.info); group != "" && !file.info.IsDir() {
		device.Properties["DEVICE_GID"] = group
	}
	known, err := l.factsOf(file)
	known.place.Describe(device.Properties)
	device.Attachment, device.Attributes = known.attachment, known.attributes
	return err
}

// identify replaces the names in a device's identity with places, since a name such as ttyUSB0 or renderD128 passes
// from one unit to another. A link stays, as it stands for the device wherever it points.
func (l *look) identify(device *discovery.Device, required []match) error {
	identity, stored := device.Identity, []api.Identity{device.Identity}
	var ports []string
	for i, m := range required {
		var known facts
		if m.name == m.target {
			var err error
			known, err = l.factsOf(m.file())
			if err != nil {
				return err
			}
		}
		if i == 0 && known.usb() && m.inside == nil && !l.takenPorts[known.place.Port] {
			identity, stored = known.place.Identity(), append(stored, known.unpaired)
			break
		}
		if !known.onBus && known.place.Serial == "" {
			known.place = sysfs.Place{}
		}
		ports = append(ports, cmp.Or(known.place.Port, m.name))
		identity.Port = strings.Join(ports, ",")
		if len(required) == 1 {
			identity.Serial = known.place.Identity().Serial
		}
	}
	if identity == device.Identity || l.takenPorts[identity.Port] {
		return nil
	}
	l.takenPorts[identity.Port] = true
	predecessor := *device
	for _, former := range stored {
		if former != identity {
			predecessor.Identity = former
			device.Predecessors = append(device.Predecessors, predecessor)
		}
	}
	device.Identity = identity
	return nil
}
