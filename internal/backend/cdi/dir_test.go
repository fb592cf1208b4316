package cdi_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unicode/utf8"

	library "tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

// Names come back from the kubelet's checkpoint and from the directory itself, and values come from devices.
func FuzzASpecIsReadAsItWasWritten(f *testing.F) {
	f.Add("stick-1", "a\"\n: b")
	f.Add("../x", "")
	f.Add(".", "")
	f.Add("0", "\x7f")
	f.Add("0", "\u0085\u009f\ufeff\uffff\U0001F50C")
	f.Fuzz(func(t *testing.T, name, value string) {
		if name == "other" || !utf8.ValidString(value) {
			t.Skip()
		}
		base := t.TempDir()
		root, _ := hostfs.NewRoot(base)
		dir, err := cdi.Open(base, filepath.Join(base, "markers"), filepath.Join(base, "empty"), root)
		if err != nil {
			t.Fatal(err)
		}
		if err := dir.Set(cdi.Spec{Name: "other", State: cdi.Present, Version: "1"}); err != nil {
			t.Fatal(err)
		}
		env := []string{"NAME=" + value}
		if dir.Set(cdi.Spec{Name: name, State: cdi.Present, Version: "1", Env: env}) == nil {
			if names := dir.Names(); len(names) != 2 || !slices.Contains(names, name) {
				t.Errorf("the names are %q", names)
			}
			read, err := library.ReadSpec(filepath.Join(base, "petiole-"+name+".json"), 0)
			if parser.ValidateDeviceName(name) == nil && (err != nil || !slices.Equal(read.Devices[0].ContainerEdits.Env, env)) {
				t.Errorf("a runtime reads %+v, %v", read, err)
			}
		}
		_ = dir.Set(cdi.Spec{Name: name, State: cdi.Unused}) // A name that was refused is refused again.
		if _, err := os.Lstat(filepath.Join(base, "markers", "other", "1")); err != nil || !slices.Equal(dir.Names(), []string{"other"}) {
			t.Errorf("%q are left, and the other spec's marker gives %v", dir.Names(), err)
		}
	})
}
