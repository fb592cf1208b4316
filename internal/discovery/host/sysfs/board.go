package sysfs

import (
	"regexp"
	"slices"
	"strings"
)

// These names start with the number of a bus, and end with an address on it.
var (
	i2cClient = regexp.MustCompile(`^\d+-([0-9a-f]{4})$`)
	spiClient = regexp.MustCompile(`^spi\d+\.(\d+)$`)
)

// countedSubsystems number even their entries without a device file in order of arrival. On other buses such
// an entry is named by the firmware, or after its address. The empty one has the likes of ata1 and session1.
var countedSubsystems = []string{
	"", "bluetooth", "hid", "hwmon", "i2c", "ieee80211", "iio", "input", "mmc", "mmc_host", "net", "rc", "remoteproc",
	"rfkill", "scsi", "sdio", "serial", "serio", "sound", "spi_master", "spi_slave", "virtio", "wwan",
}

// Virtual reports whether e is attached to no bus, so that its name is all that it has.
func (e *Entry) Virtual() bool {
	return strings.HasPrefix(e.Path, "/devices/virtual/") || strings.HasPrefix(e.Path, "/devices/system/")
}

// boardPort is the port of an entry that is on neither USB nor PCI: its devpath, without numbers of arrival.
func (r *Reader) boardPort(e *Entry) string {
	if e.Parent == nil || e.Virtual() {
		return e.Path
	}
	return strings.TrimSuffix(r.boardPort(e.Parent)+"/"+r.boardStep(e), "/")
}

func (r *Reader) boardStep(e *Entry) string {
	name := e.Name()
	if address := i2cClient.FindStringSubmatch(name); address != nil && e.Subsystem == "i2c" {
		return address[1]
	}
	if address := spiClient.FindStringSubmatch(name); address != nil && e.Subsystem == "spi" {
		return "cs" + address[1]
	}
	switch {
	case autoNumber.MatchString(name):
		return ranked(autoNumber.ReplaceAllString(name, ".auto"), e.rank())
	case !isCounted(e):
		return name
	case e.Subsystem == "block", e.Subsystem == "scsi", e.Subsystem == "sound":
		return r.label(e)
	}
	return ranked(stem(e), e.rankAmongEquals())
}

// rankAmongEquals leaves out the siblings that only have a like name, and that come and go with the kernel's
// settings: the clients beside /dev/i2c-1, or the old interface's gpiochip512 beside /dev/gpiochip0.
func (e *Entry) rankAmongEquals() int {
	rank := e.rank()
	for _, sibling := range e.Parent.Children {
		equal := sibling.Subsystem == e.Subsystem && (sibling.DeviceFile == "") == (e.DeviceFile == "") && !i2cClient.MatchString(sibling.Name())
		if !equal && stem(sibling) == stem(e) && sibling.rank() < e.rank() {
			rank--
		}
	}
	return rank
}

// isCounted is true of an entry whose name has a number of arrival.
func isCounted(e *Entry) bool {
	switch name := e.Name(); {
	case !strings.ContainsAny(name, "0123456789"):
		return false
	case e.Subsystem == "tty" && e.Parent.Name() == "serial8250": // The number of a legacy port is its address.
		return false
	case e.Subsystem == "i2c" && strings.Contains(name, ":"): // ACPI names it.
		return false
	}
	return e.DeviceFile != "" || slices.Contains(countedSubsystems, e.Subsystem) || autoNumber.MatchString(e.Name())
}
