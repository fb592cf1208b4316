package unit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

const maxTextBytes = 256

// Shifter is a model whose USB ids change when a program loads its firmware.
type Shifter struct {
	Name, Short string
	// IDs has those without firmware first.
	IDs []string
}

// ShifterOf returns the model that has ids at some time.
func ShifterOf(ids string) (Shifter, bool) {
	for _, model := range []Shifter{
		{"Coral USB Accelerator", "coral", []string{"1a6e:089a", "18d1:9302"}},
		{"Intel Movidius Myriad X", "myriad", []string{"03e7:2485", "03e7:f63b"}},
		{"Intel Movidius Myriad 2", "myriad", []string{"03e7:2150", "03e7:f63b"}},
	} {
		if slices.Contains(model.IDs, ids) {
			return model, true
		}
	}
	return Shifter{}, false
}

func (h *Host) describe(u *Local) {
	place := h.Place(u.Top)
	u.Bus, u.Port = u.Top.Subsystem, place.Port
	if IsVirtual(u.Top) {
		u.Bus = Virtual
	}
	if u.Top.USB != nil || u.Bus == "pci" {
		u.IDs, u.Serial = place.Vendor+":"+place.Product, place.Serial
	}
	if u.Top.USB == nil {
		u.Serial = tidy(h.ofFiles(u, "serial", "wwid"))
	}
	u.Name = tidy(strings.Join(strings.Fields(h.name(u)), " "))
}

// ofFiles returns the first of the attributes that the unit's main device file, or a part above that, has.
func (h *Host) ofFiles(u *Local, names ...string) string {
	if len(u.Entries) == 0 {
		return ""
	}
	for _, name := range names {
		for at := range u.Entries[0].Lineage() {
			if value := h.Value(at, name); value != "" {
				return value
			}
			if at == u.Top {
				break
			}
		}
	}
	return ""
}

func (h *Host) name(u *Local) string {
	top := u.Top
	// udev's hardware database knows many that do not name themselves.
	maker, _ := h.Property(top, "ID_VENDOR_FROM_DATABASE")
	model, _ := h.Property(top, "ID_MODEL_FROM_DATABASE")
	if shifter, ok := ShifterOf(u.IDs); ok {
		return shifter.Name
	}
	switch {
	case top.USB != nil && h.Value(top, "bDeviceClass") == "09": // Reading a hub's own strings can block.
		return withMaker(maker, cmp.Or(model, "USB hub"))
	case top.USB != nil:
		return withMaker(cmp.Or(h.Value(top, "manufacturer"), maker), cmp.Or(h.Value(top, "product"), model, "USB device"))
	case top.Subsystem == "pci":
		return cmp.Or(h.ofFiles(u, "model"), withMaker(maker, cmp.Or(model, h.kindOfFunction(top))))
	case top.Type == "scsi_device":
		return withMaker(strings.TrimPrefix(h.Value(top, "vendor"), "ATA"), cmp.Or(h.Value(top, "model"), "SCSI device"))
	}
	fallback := top.Name()
	if len(u.Entries) > 0 && u.Bus != Virtual { // An address such as 00:04 says little by itself.
		fallback = u.Entries[0].Subsystem + " at " + fallback
	}
	return cmp.Or(h.ofFiles(u, "dm/name", "model", "name"), fallback)
}

// withMaker leaves out a maker that the model names already, or that would crowd it out of a table.
func withMaker(maker, model string) string {
	const longest = 48
	first, _, _ := strings.Cut(strings.ToLower(maker), " ")
	if strings.HasPrefix(strings.ToLower(model), first) || len(maker)+len(model) >= longest {
		return model
	}
	return maker + " " + model
}

func (h *Host) kindOfFunction(function *sysfs.Entry) string {
	class := h.class(function)
	kind := cmp.Or(map[string]string{
		"01": "storage controller", "02": "network controller", "03": "GPU", "04": "multimedia controller", "06": "bridge",
		"07": "communication controller", "0c": "bus controller", "0d": "wireless controller", "12": "accelerator",
	}[class[:min(len(class), 2)]], "PCI device")
	if function.Driver != "" {
		kind += " (" + function.Driver + ")"
	}
	return kind
}

func tidy(value string) string { return text.Cut(text.Printable(value), maxTextBytes) }
