package sysfstest

import (
	"fmt"
	"path"
)

// Buses returns devices that are not on USB, as a kernel lays them out. Hosts with the same mark have the same
// hardware, and others have the same models with other serial numbers. n shifts every number that the kernel gives
// in order of arrival, as another boot may.
func Buses(mark string, n int) Entries {
	var entries Entries
	label := ""
	add := func(devpath, subsystem, devtype string, attrs ...string) string {
		e := Entry{Device: label, Devpath: devpath, Subsystem: subsystem, Attrs: map[string]string{}, Properties: map[string]string{}}
		for i := 0; i < len(attrs); i += 2 {
			e.Attrs[attrs[i]] = attrs[i+1]
		}
		if devtype != "" {
			e.Properties["DEVTYPE"] = devtype
		}
		entries = append(entries, e)
		return devpath
	}
	file := func(devpath, subsystem, devtype string, attrs ...string) string {
		add(devpath, subsystem, devtype, attrs...)
		e := &entries[len(entries)-1]
		e.Devnode, e.Major, e.Minor = "/dev/"+path.Base(devpath), 500, len(entries)
		return devpath
	}
	function := func(address, vendor, device, class, driver string) string {
		add("/devices/pci0000:00/"+address, "pci", "", "vendor", "0x"+vendor, "device", "0x"+device, "class", "0x"+class)
		entries[len(entries)-1].Driver = driver
		return "/devices/pci0000:00/" + address
	}
	f := fmt.Sprintf

	label = "nvme"
	at := function("0000:01:00.0", "144d", "a808", "010802", "nvme")
	at = file(f("%s/nvme/nvme%d", at, n), "nvme", "", "serial", "S"+mark+"1    ", "model", "Samsung SSD 970 EVO Plus 1TB")
	disk := file(f("%s/nvme%dn%d", at, n, n+1), "block", "disk", "nsid", "1", "wwid", "eui.0025"+mark+"1")
	file(f("%s/nvme%dn%dp1", disk, n, n+1), "block", "partition", "partition", "1")
	file(f("%s/nvme%dn%d", at, n, n+2), "block", "disk", "nsid", "2", "wwid", "eui.0025"+mark+"2")

	label = "multipath"
	named := []string{"serial", "M" + mark + "2", "model", "KIOXIA KCD6XLUL960G"}
	at = file(f("%s/nvme/nvme%d", function("0000:02:00.0", "1e0f", "0007", "010802", "nvme"), n+1), "nvme", "", named...)
	add(f("%s/nvme%dc%dn1", at, n+1, n+1), "block", "disk", "nsid", "1", "hidden", "1")
	at = add(f("/devices/virtual/nvme-subsystem/nvme-subsys%d", n+1), "nvme-subsystem", "", named...)
	file(f("%s/nvme%dn1", at, n+1), "block", "disk", "nsid", "1", "hidden", "0")

	label = "sata"
	controller := function("0000:00:17.0", "8086", "9dd3", "010601", "ahci")
	scsi := func(number int, attrs ...string) string {
		at := add(f("%s/ata%d", controller, number+1), "", "")
		at = add(f("%s/host%d", at, number), "scsi", "scsi_host")
		at = add(f("%s/target%d:0:0", at, number), "scsi", "scsi_target")
		at = add(f("%s/%d:0:0:0", at, number), "scsi", "scsi_device", attrs...)
		file(f("%s/scsi_generic/sg%d", at, number), "scsi_generic", "")
		return at
	}
	for i, name := range []string{"disk-a", "disk-b"} {
		label = name
		at = scsi(n+4+i, "type", "0", "vendor", "ATA     ", "model", "WDC WD40EFRX-68N", "wwid", f(`t10.ATA     WDC (Red) WD-%s%d\0\0`, mark, i))
		letter := 'c' + rune(n+i)
		file(f("%s/sd%c1", file(f("%s/block/sd%c", at, letter), "block", "disk"), letter), "block", "partition", "partition", "1")
	}
	label = "optical"
	file(f("%s/block/sr%d", scsi(n+6, "type", "5", "vendor", "HL-DT-ST", "model", "DVDRAM GH24NSD1"), n), "block", "disk")

	label = "emmc"
	at = add(f("%s/mmc_host/mmc%d", add("/devices/platform/fe340000.mmc", "platform", ""), n), "mmc_host", "")
	at = add(f("%s/mmc%d:0001", at, n), "mmc", "", "cid", "150100"+mark, "serial", "0x"+mark, "name", "8GTF4R")
	disk = file(f("%s/block/mmcblk%d", at, n), "block", "disk")
	file(f("%s/mmcblk%dboot0", disk, n), "block", "disk")
	file(f("%s/mmcblk%dboot1", disk, n), "block", "disk")

	label = "board"
	for i, address := range []string{"fe201000", "fe201400"} {
		file(f("%s/tty/ttyAMA%d", add("/devices/platform/"+address+".serial", "amba", ""), (n+i)%2), "tty", "", "type", "32")
	}
	at = add(f("%s/i2c-%d", add("/devices/platform/fe804000.i2c", "platform", ""), n+1), "i2c", "", "name", "bcm2835 (i2c@7e804000)")
	file(f("%s/i2c-dev/i2c-%d", at, n+1), "i2c-dev", "", "name", "bcm2835 (i2c@7e804000)")
	file(f("%s/rtc/rtc%d", add(f("%s/%d-0068", at, n+1), "i2c", "", "name", "ds3231"), n), "rtc", "")
	at = add(f("%s/spi_master/spi%d", add("/devices/platform/fe204000.spi", "platform", ""), n), "spi_master", "")
	for chip := range 2 {
		file(f("%s/spidev/spidev%d.%d", add(f("%s/spi%d.%d", at, n, chip), "spi", ""), n, chip), "spidev", "")
	}

	for i, address := range []string{"0000:03:00.0", "0000:04:00.0"} {
		label = f("apex-%d", i)
		file(f("%s/apex/apex_%d", function(address, "1ac1", "089a", "0880ff", "apex"), (n+i)%2), "apex", "")
	}
	label = "passed-through"
	function("0000:05:00.0", "10de", "1eb8", "030200", "vfio-pci")
	label = "nic"
	add(function("0000:06:00.0", "8086", "15f3", "020000", "igc")+"/net/eth0", "net", "")
	label = "bridge"
	function("0000:00:1c.0", "8086", "9db8", "060400", "pcieport")
	label = "volume"
	file(f("/devices/virtual/block/dm-%d", n), "block", "disk", "dm/uuid", "LVM-"+mark+"a", "dm/name", "data-a")
	file(f("/devices/virtual/block/dm-%d", n+1), "block", "disk", "dm/uuid", "LVM-"+mark+"b", "dm/name", "data-b")
	return entries
}
