package suggest

import (
	"slices"
	"strings"
	"unicode"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// anyNumber reads the same as a glob and as a regular expression, near enough. A rule may take a value for either.
const anyNumber = "[0-9]*"

func glob(key, pattern string) string { return key + `=="` + pattern + `"` }

func term(key, value string) string { return glob(key, literal(value)) }

// literal is a pattern for value. A character that no rule can hold stands for any but a letter or a digit.
func literal(value string) string {
	var pattern strings.Builder
	for _, r := range value {
		switch {
		case strings.ContainsRune("*?+(){}$", r):
			pattern.WriteString("[" + string(r) + "]")
		case strings.ContainsRune(`"|\^[]`, r) || !unicode.IsPrint(r) || r == unicode.ReplacementChar:
			pattern.WriteString("[^0-9A-Za-z]")
		default:
			pattern.WriteRune(r)
		}
	}
	return pattern.String()
}

func kernelName(e *sysfs.Entry) string { return strings.ReplaceAll(e.Name(), "!", "/") }

// family is a glob for the names that the kernel may give e.
func family(e *sysfs.Entry) string {
	name := kernelName(e)
	for _, letters := range []string{"sd", "vd", "hd", "xvd"} {
		if e.Subsystem == "block" && strings.HasPrefix(name, letters) {
			return letters + "*"
		}
	}
	switch {
	case strings.HasPrefix(name, "i2c"), strings.HasPrefix(name, "v4l"):
		return name[:3] + withoutNumbers(name[3:], len(name))
	case strings.HasPrefix(name, "spi"), strings.HasPrefix(name, "dvb"), strings.Contains(name, "boot"):
		return withoutNumbers(name, 1) // What follows the bus's number is fixed, as the chip select in spidev0.1.
	}
	return withoutNumbers(name, len(name))
}

// withoutNumbers is a glob for name with any numbers in place of the first few.
func withoutNumbers(name string, count int) string {
	start := strings.IndexAny(name, "0123456789")
	if start < 0 || count == 0 {
		return literal(name)
	}
	return literal(name[:start]) + anyNumber + withoutNumbers(strings.TrimLeft(name[start:], "0123456789"), count-1)
}

// isAddressed reports whether e's name is its place in the machine.
func isAddressed(e *sysfs.Entry) bool {
	return slices.Contains([]string{"pci", "platform", "amba", "pnp", "acpi", "vmbus", "xen"}, e.Subsystem)
}

// steadyName is a glob for e's name that keeps addresses, and leaves out numbers given in order of arrival.
func steadyName(e *sysfs.Entry) string {
	name := e.Name()
	if base, automatic := strings.CutSuffix(name, ".auto"); automatic {
		return literal(strings.TrimRight(base, "0123456789")) + anyNumber + ".auto"
	}
	_, afterColon, _ := strings.Cut(name, ":")
	switch {
	case isAddressed(e), e.Subsystem == "" && strings.HasPrefix(name, "pci"):
		return literal(name)
	case e.Type == "usb_interface":
		return "*:" + literal(afterColon)
	case e.Subsystem == "hid": // 0003:046D:C52B.0007 ends in a counter.
		return literal(name[:strings.LastIndexByte(name, '.')+1]) + "*"
	case e.Subsystem == "i2c" && strings.Contains(name, ":"):
		return literal(name)
	case e.Type == "scsi_device", e.Type == "scsi_target", e.Subsystem == "mmc", e.USB != nil,
		e.Subsystem == "i2c" && !strings.HasPrefix(name, "i2c"):
		return withoutNumbers(name, 1)
	}
	return family(e)
}

// steadyPath is a glob for the path from below above, which may be nil, down to e.
func steadyPath(above, e *sysfs.Entry) string {
	if e == above || e == nil {
		return ""
	}
	// Directories such as tty and block lie between entries.
	between := strings.TrimSuffix(e.Path, e.Name())
	if e.Parent != nil {
		between = strings.TrimPrefix(between, e.Parent.Path)
	}
	return steadyPath(above, e.Parent) + literal(between) + steadyName(e)
}
