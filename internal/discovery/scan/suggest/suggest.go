// Package suggest writes the discoveryDetails that find a given device again, and no other.
package suggest

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/pkg/api"
)

// Suggestion is what a Configuration and its workload need to know of one device.
type Suggestion struct {
	// Device says what it is for, and Name is a word to call the Configuration after.
	Device string `json:"device"`
	Name   string `json:"name"`

	Handler string `json:"handler"`
	Details string `json:"details"`
	// ContainerPath is set for a serial port, whose path a program is configured with. Other device files keep
	// the host's names, which libraries look up in sysfs.
	ContainerPath string `json:"containerPath,omitempty"`
	// VFIO marks a PCI function that is bound to vfio-pci.
	VFIO bool `json:"vfio,omitempty"`
	// Variable is the one in which a container finds the device. HasFile says that it is a path.
	Variable string `json:"variable"`
	HasFile  bool   `json:"hasFile,omitempty"`
	// HostNetwork marks a device that a program uses through a network interface.
	HostNetwork bool `json:"hostNetwork,omitempty"`

	// Anonymous marks hardware that nothing tells from its like on another node.
	Anonymous bool `json:"anonymous,omitempty"`
	// Notes say what the details cannot tell apart.
	Notes []string `json:"notes,omitempty"`
}

// AbsentError means that no unit goes by a word.
type AbsentError struct{ Word string }

func (e AbsentError) Error() string {
	return fmt.Sprintf("no device has the ids, serial or port %q, and it is no absolute path such as /dev/ttyUSB0; "+
		"kubectl petiole scan lists what there is", e.Word)
}

// For takes a device file, a link to one, or a word that [unit.Unit.GoesBy] takes. The rule uses no number that the
// kernel gives to hardware in order of arrival.
func For(hostRoot, target string) (Suggestion, error) {
	host, err := unit.Read(hostRoot)
	if err != nil {
		return Suggestion{}, err
	}
	var suggestion Suggestion
	if path.IsAbs(target) && !strings.HasPrefix(target, "/devices/") {
		suggestion, err = forPath(host, path.Clean(target))
	} else {
		suggestion, err = forWord(host, target)
	}
	if err == nil {
		err = host.Err()
	}
	return suggestion, err
}

func forPath(host *unit.Host, hostPath string) (Suggestion, error) {
	file, info, err := host.Root.Resolve(hostPath, nil)
	if err != nil {
		return Suggestion{}, fmt.Errorf("cannot find %q: %w", hostPath, err)
	}
	suggestion := Suggestion{Handler: "path", Details: fmt.Sprintf("paths:\n- %q\n", hostPath), Variable: "DEVICE_PATH", HasFile: true}
	if at := slices.IndexFunc(host.All, func(e *sysfs.Entry) bool { return e.DeviceFile == file }); at >= 0 {
		suggestion, err = forEntry(host, host.All[at])
	} else if info.Mode()&fs.ModeDevice == 0 && (!info.IsDir() || !strings.HasPrefix(file, "/dev/")) {
		err = fmt.Errorf("%q is not a device file", hostPath)
	} else {
		suggestion.Notes = []string{"sysfs has no device at this path, so it matches whatever has the path, on any node"}
	}
	suggestion.Device, suggestion.Name = hostPath, path.Base(hostPath)
	if suggestion.ContainerPath != "" {
		suggestion.ContainerPath = hostPath
	}
	return suggestion, err
}

func forWord(host *unit.Host, word string) (Suggestion, error) {
	units := host.Units()
	found := slices.DeleteFunc(slices.Clone(units), func(u *unit.Local) bool { return !u.GoesBy(word) })
	if shifter, ok := unit.ShifterOf(strings.ToLower(word)); ok && len(found) == 0 {
		found = slices.DeleteFunc(slices.Clone(units), func(u *unit.Local) bool { return !slices.Contains(shifter.IDs, u.IDs) })
	}
	if len(found) == 0 {
		return Suggestion{}, AbsentError{word}
	}
	if len(found) > 1 {
		var rows []unit.Unit
		for _, u := range found {
			rows = append(rows, u.Unit)
		}
		return Suggestion{}, ambiguous(word, rows)
	}
	u := found[0]
	suggestion, err := forUnit(host, u)
	suggestion.Device = u.Name
	if suggestion.Name == "" {
		suggestion.Name = u.Name
	}
	if slices.ContainsFunc(units, func(other *unit.Local) bool { return other != u && other.Name == u.Name }) {
		suggestion.Name = apart(suggestion.Name, u.Port)
	}
	// The raw file of a CAN adapter is of no use.
	if len(u.Interfaces) > 0 && (len(u.Entries) == 0 || u.Entries[0].USB != nil) {
		suggestion.Variable, suggestion.HasFile, suggestion.HostNetwork = "UDEV_INTERFACE", false, true
	}
	return suggestion, err
}

// apart is for a name that another unit has too. Applying the second suggestion would replace the first.
func apart(name, identity string) string {
	const nameBytes, digestBytes = 32, 2
	return text.Cut(name, nameBytes) + "-" + api.Digest(identity, "", digestBytes)
}

func ambiguous(word string, units []unit.Unit) error {
	const shown = 10
	var choices []string
	for _, u := range units {
		choice := u.Port
		if u.Shared() {
			choice = u.Serial
		}
		choices = append(choices, fmt.Sprintf("%q (%s)", choice, strings.Join(append([]string{u.Name}, u.Files[:min(len(u.Files), 1)]...), ", ")))
	}
	return fmt.Errorf("%d devices go by %q; name one of %s", len(units), word, strings.Join(text.First(choices, shown), ", "))
}

// forUnit gives a pod the one device file that it most likely wants, or else all of the unit.
func forUnit(host *unit.Host, u *unit.Local) (Suggestion, error) {
	switch {
	case u.Top.USB != nil && len(u.Entries) == 2 && u.Entries[0].Subsystem == "tty":
		return forEntry(host, u.Entries[0])
	case u.Top.USB != nil:
		return forWholeUSB(host, u.Top), nil
	case len(u.Entries) == 1, len(u.Entries) > 1 && slices.Contains([]string{"block", "drm", "sound"}, u.Entries[0].Subsystem):
		return forEntry(host, u.Entries[0])
	}
	suggestion, err := forEntry(host, u.Top)
	suggestion.VFIO = u.Top.Driver == "vfio-pci"
	if len(u.Entries) == 0 {
		suggestion.Variable, suggestion.HasFile = "UDEV_DEVPATH", false
	}
	if len(u.Entries)+len(u.Interfaces) == 0 && !suggestion.VFIO {
		cause := "no driver is bound to it"
		if u.Top.Driver != "" {
			cause = "if its driver makes one elsewhere in /dev, name that file instead"
		}
		suggestion.Notes = append(suggestion.Notes, "it has no device file, so a pod gets only variables; "+cause)
	}
	return suggestion, err
}

// ForNetwork takes the address or the serial of one of the units that a scan of the network found.
func ForNetwork(units []unit.Unit, word string) (Suggestion, error) {
	found := slices.DeleteFunc(slices.Clone(units), func(u unit.Unit) bool { return !u.GoesBy(word) })
	// A camera often announces its web page too.
	if cameras := slices.DeleteFunc(slices.Clone(found), func(u unit.Unit) bool { return u.Bus != unit.ONVIF }); len(cameras) > 0 {
		found = cameras
	}
	if len(found) == 0 {
		return Suggestion{}, fmt.Errorf("no camera or mDNS service answers as %q; kubectl petiole scan --network lists those that do", word)
	}
	if len(found) > 1 {
		return Suggestion{}, ambiguous(word, found)
	}
	u := found[0]
	suggestion := Suggestion{Device: u.Name + " at " + u.Port, Name: u.Name, Handler: u.Bus}
	if slices.ContainsFunc(units, func(other unit.Unit) bool { return other.Name == u.Name && other.Serial != u.Serial }) {
		suggestion.Name = apart(u.Name, u.Serial)
	}
	if u.Bus == unit.ONVIF {
		suggestion.Details = fmt.Sprintf("uuids: {action: Include, items: [%q]}\n", u.Serial)
		suggestion.Variable = "ONVIF_DEVICE_SERVICE_URL"
		return suggestion, nil
	}
	suggestion.Details = fmt.Sprintf("serviceTypes: [%q]\nnames: {action: Include, items: [%q]}\n", u.IDs, u.Name)
	suggestion.Variable = "MDNS_IP_ADDRESS"
	if strings.ContainsAny(u.Name, `*\`) {
		suggestion.Notes = []string{"its name has a wildcard or a control character, so check the filter with kubectl petiole try"}
	}
	return suggestion, nil
}
