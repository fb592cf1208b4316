package sysfs

import (
	"io/fs"
	"os"
	"slices"
)

// notDevices are the directories of /dev that are file systems of their own.
var notDevices = []string{"/dev/pts", "/dev/shm", "/dev/mqueue", "/dev/hugepages"}

// DevFiles returns the device files in /dev and in its directories, in order. A copy of a host has plain files for them.
func (r *Reader) DevFiles() []string {
	if r.devFiles == nil {
		r.devFiles = r.filesIn("/dev", true)
	}
	return r.devFiles
}

func (r *Reader) filesIn(dir string, descend bool) []string {
	files := []string{}
	children, _ := os.ReadDir(r.index.root.Local(dir)) // The list only adds to explanations.
	for _, child := range children {
		switch name := dir + "/" + child.Name(); {
		case child.Type()&fs.ModeDevice != 0, child.Type().IsRegular():
			files = append(files, name)
		case child.IsDir() && descend && !slices.Contains(notDevices, name):
			files = append(files, r.filesIn(name, false)...)
		}
	}
	return files
}

// Listed reports whether sysfs has an entry for a device file. Some drivers, such as NVIDIA's, make none.
func (r *Reader) Listed(file string) bool {
	if r.listed == nil {
		r.listed = map[string]bool{}
		for _, e := range r.index.paths {
			r.listed[e.DeviceFile] = true
		}
	}
	return r.listed[file]
}
