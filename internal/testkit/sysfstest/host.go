package sysfstest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Options configure a Host.
type Options struct {
	// Root is a temporary directory if empty.
	Root string
	// NoDatabase leaves out run/udev and udev's links, until WriteDatabase.
	NoDatabase bool
	// RealNode, if set, makes each node a real character device with the returned numbers, which
	// needs root. Sysfs keeps the entry's own numbers. Otherwise a node is a plain file that holds
	// the entry's label.
	RealNode func(Entry) (major, minor uint32)
}

// Host is a host root. It is for one goroutine, and a failure ends the test.
type Host struct {
	// Root is the directory to give as the host root.
	Root string

	tb      testing.TB
	options Options
	plugged Entries
}

// New builds a Host with entries plugged in.
func New(tb testing.TB, options Options, entries Entries) *Host {
	tb.Helper()
	h := &Host{Root: options.Root, tb: tb, options: options}
	if h.Root == "" {
		h.Root = tb.TempDir()
	}
	for _, directory := range []string{"/sys/devices", "/sys/class", "/sys/bus", "/sys/dev/char", "/sys/dev/block", "/dev"} {
		h.mkdir(directory)
	}
	if !options.NoDatabase {
		h.mkdir("/run/udev/data")
	}
	h.Plug(entries)
	return h
}

// Plug adds or rewrites entries. As on a real host, the udev database is written last.
func (h *Host) Plug(entries Entries) {
	h.tb.Helper()
	for _, e := range entries {
		h.writeSysfs(e)
	}
	h.forget(entries)
	h.plugged = append(h.plugged, entries...)
	if !h.options.NoDatabase {
		h.writeDatabase(entries)
	}
}

// WriteDatabase does what udevd does when it starts late.
func (h *Host) WriteDatabase() {
	h.tb.Helper()
	h.options.NoDatabase = false
	h.mkdir("/run/udev/data")
	h.writeDatabase(h.plugged)
}

// Unplug removes the entries with the given labels, and all below them. It returns what it removed.
func (h *Host) Unplug(labels ...string) Entries {
	h.tb.Helper()
	tops := h.plugged.Only(labels...)
	if len(tops) == 0 {
		h.tb.Fatalf("nothing labelled %q is plugged in", labels)
	}
	gone := slices.DeleteFunc(slices.Clone(h.plugged), func(e Entry) bool {
		return !slices.ContainsFunc(tops, func(top Entry) bool {
			rest, below := strings.CutPrefix(e.Devpath, top.Devpath)
			return below && (rest == "" || rest[0] == '/')
		})
	})
	h.forget(gone)
	for _, e := range slices.Backward(gone) {
		h.remove(e.Devnode, "/sys"+e.Devpath+"/uevent", e.numberLink(), e.listing(), "/sys"+e.Devpath)
	}
	if h.options.NoDatabase {
		return gone
	}
	for _, e := range gone {
		for _, link := range e.Symlinks {
			h.remove(link)
			for _, twin := range h.plugged {
				if slices.Contains(twin.Symlinks, link) {
					h.link(link, twin.Devnode)
				}
			}
		}
	}
	for _, e := range slices.Backward(gone) {
		h.remove(e.record())
	}
	return gone
}

// Path returns where the host's path is on this machine.
func (h *Host) Path(hostPath string) string { return filepath.Join(h.Root, hostPath) }

// Write replaces a file in one step, making its directories.
func (h *Host) Write(hostPath, content string) {
	h.tb.Helper()
	h.mkdir(path.Dir(hostPath))
	temporary := h.Path(path.Join(path.Dir(hostPath), ".#"+path.Base(hostPath)))
	h.must(os.WriteFile(temporary, []byte(content), 0o644))
	h.must(os.Rename(temporary, h.Path(hostPath)))
}

// create writes a file that does not exist yet, in a directory that does.
func (h *Host) create(hostPath, content string) bool {
	file, err := os.OpenFile(h.Path(hostPath), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return false
	}
	_, err = file.WriteString(content)
	h.must(errors.Join(err, file.Close()))
	return true
}

func (h *Host) forget(entries Entries) {
	devpaths := map[string]bool{}
	for _, e := range entries {
		devpaths[e.Devpath] = true
	}
	h.plugged = slices.DeleteFunc(h.plugged, func(e Entry) bool { return devpaths[e.Devpath] })
}

func (h *Host) writeSysfs(e Entry) {
	directory := "/sys" + e.Devpath
	h.mkdir(directory)
	for name, value := range e.Attrs {
		// Nobody reads a new entry before its uevent file exists, so the quick way is safe for it.
		if !h.create(directory+"/"+name, value+"\n") {
			h.Write(directory+"/"+name, value+"\n")
		}
	}
	for name, target := range e.Links {
		h.link(directory+"/"+name, "/sys"+target)
	}
	var uevent strings.Builder
	if e.Devnode != "" {
		h.Write(directory+"/dev", fmt.Sprintf("%d:%d\n", e.Major, e.Minor))
		h.link(e.numberLink(), directory)
		fmt.Fprintf(&uevent, "MAJOR=%d\nMINOR=%d\nDEVNAME=%s\n", e.Major, e.Minor, strings.TrimPrefix(e.Devnode, "/dev/"))
	}
	if e.Driver != "" {
		driver := "/sys/bus/" + e.Subsystem + "/drivers/" + e.Driver
		h.mkdir(driver)
		h.link(directory+"/driver", driver)
		uevent.WriteString("DRIVER=" + e.Driver + "\n")
	}
	if e.Subsystem != "" {
		h.link(directory+"/subsystem", e.home())
		h.link(e.listing(), directory)
	}
	for _, key := range slices.Sorted(maps.Keys(e.Properties)) {
		if fromKernel(key) {
			uevent.WriteString(key + "=" + e.Properties[key] + "\n")
		}
	}
	h.Write(directory+"/uevent", uevent.String())
	if e.Devnode != "" {
		h.writeNode(e)
	}
}

func (h *Host) writeNode(e Entry) {
	if h.options.RealNode == nil {
		h.Write(e.Devnode, e.Device)
		return
	}
	h.mkdir(path.Dir(e.Devnode))
	h.remove(e.Devnode)
	major, minor := h.options.RealNode(e)
	h.must(mknod(h.Path(e.Devnode), major, minor))
}

func (h *Host) writeDatabase(entries Entries) {
	for _, e := range entries {
		for _, link := range e.Symlinks {
			h.link(link, e.Devnode)
		}
	}
	for _, e := range entries {
		if e.Subsystem == "" {
			continue
		}
		var record strings.Builder
		for _, link := range e.Symlinks {
			record.WriteString("S:" + strings.TrimPrefix(link, "/dev/") + "\n")
		}
		record.WriteString("I:1000000\n")
		for _, key := range slices.Sorted(maps.Keys(e.Properties)) {
			if !fromKernel(key) {
				record.WriteString("E:" + key + "=" + e.Properties[key] + "\n")
			}
		}
		for _, tag := range e.Tags {
			record.WriteString("G:" + tag + "\nQ:" + tag + "\n")
		}
		h.Write(e.record(), record.String()+"V:1\n")
	}
}

func fromKernel(key string) bool {
	return strings.HasPrefix(key, "PCI_") || strings.HasPrefix(key, "HID_") ||
		slices.Contains([]string{"DEVTYPE", "PRODUCT", "TYPE", "INTERFACE", "BUSNUM", "DEVNUM", "PARTN", "MODALIAS", "IFINDEX"}, key)
}

func (e Entry) onBus() bool {
	return e.Driver != "" || slices.Contains([]string{"pci", "usb", "usb-serial", "scsi", "platform", "hid", "media"}, e.Subsystem)
}

func (e Entry) home() string {
	if e.onBus() {
		return "/sys/bus/" + e.Subsystem
	}
	return "/sys/class/" + e.Subsystem
}

func (e Entry) listing() string {
	switch {
	case e.Subsystem == "":
		return ""
	case e.onBus():
		return e.home() + "/devices/" + path.Base(e.Devpath)
	}
	return e.home() + "/" + path.Base(e.Devpath)
}

func (e Entry) kind() string {
	if e.Subsystem == "block" {
		return "block"
	}
	return "char"
}

func (e Entry) numberLink() string {
	if e.Devnode == "" {
		return ""
	}
	return fmt.Sprintf("/sys/dev/%s/%d:%d", e.kind(), e.Major, e.Minor)
}

func (e Entry) record() string {
	switch {
	case e.Devnode != "":
		return fmt.Sprintf("/run/udev/data/%s%d:%d", e.kind()[:1], e.Major, e.Minor)
	case e.Properties["IFINDEX"] != "":
		return "/run/udev/data/n" + e.Properties["IFINDEX"]
	}
	return "/run/udev/data/+" + e.Subsystem + ":" + path.Base(e.Devpath)
}

// link makes a relative link, as the kernel and udevd do, and replaces an old one in one step.
func (h *Host) link(name, target string) {
	h.mkdir(path.Dir(name))
	relative, err := filepath.Rel(path.Dir(name), target)
	h.must(err)
	if os.Symlink(relative, h.Path(name)) == nil {
		return
	}
	temporary := h.Path(path.Join(path.Dir(name), ".#"+path.Base(name)))
	h.must(os.Symlink(relative, temporary))
	h.must(os.Rename(temporary, h.Path(name)))
}

func (h *Host) mkdir(hostPath string) { h.must(os.MkdirAll(h.Path(hostPath), 0o755)) }

func (h *Host) remove(hostPaths ...string) {
	for _, hostPath := range hostPaths {
		if hostPath != "" {
			h.must(os.RemoveAll(h.Path(hostPath)))
		}
	}
}

func (h *Host) must(err error) {
	if err != nil {
		h.tb.Helper()
		h.tb.Fatal(err)
	}
}
