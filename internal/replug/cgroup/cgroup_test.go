//go:build linux

package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/contract/order"
)

// test/kernel and test/devices change real cgroups.

var ours, anothers = strings.Repeat("a", IDLength), strings.Repeat("b", IDLength)

func tree(t *testing.T, dirs ...string) string {
	root := t.TempDir()
	for _, dir := range dirs {
		if err := os.MkdirAll(filepath.Join(root, "devices", dir), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestEachRuntimesCgroupIsFound(t *testing.T) {
	for _, want := range []string{
		"kubepods/besteffort/pod1/" + ours,
		"kubepods.slice/kubepods-pod1.slice/cri-containerd-" + ours + ".scope",
		"kubepods.slice/kubepods-pod1.slice/crio-" + ours + ".scope",
		"system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:" + ours,
	} {
		root := tree(t, want, "kubepods.slice/crio-conmon-"+ours+".scope", "kubepods/pod2/"+anothers+"/"+ours)
		if group, err := Find(root, ours); err != nil || len(group.dirs) != 1 || group.dirs[0] != filepath.Join(root, "devices", want) {
			t.Errorf("for %s it gave %+v, %v", want, group, err)
		}
	}
	if group, err := Find(tree(t, "crio-"+ours+".scope/container"), ours); err != nil || len(group.dirs) != 2 {
		t.Errorf("under crun it gave %+v, %v", group, err)
	}
}

func TestNoOtherCgroupIsTaken(t *testing.T) {
	if _, err := Find(tree(t, "pod2/"+anothers+"/"+ours), ours); !errors.Is(err, ErrNoContainer) {
		t.Errorf("a name that another container chose gave %v", err)
	}
	for _, id := range []string{"", "kubepods", ours[1:], ours} {
		if group, err := Find(tree(t, "kubepods/"+ours, "other/"+ours), id); err == nil {
			t.Errorf("%q gave %+v", id, group)
		}
	}
}

func TestVersion1WritesOnlyTheDifference(t *testing.T) {
	rule := Rule{Number: order.Number{Kind: "c", Major: 188}, Access: "r"}
	for list, want := range map[string][2]string{
		"c *:* m\n":               {"c 188:0 r", ""},
		"c 188:0 rwm\n":           {"", "c 188:0 wm"},
		"b 188:0 rw\nc 188:0 r\n": {},
		"a *:* rwm\n":             {},
	} {
		dir := t.TempDir()
		for name, content := range map[string]string{"devices.list": list, "devices.allow": "", "devices.deny": ""} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		changed, err := setList(dir, []Rule{rule})
		allowed, _ := os.ReadFile(filepath.Join(dir, "devices.allow"))
		denied, _ := os.ReadFile(filepath.Join(dir, "devices.deny"))
		if got := [2]string{string(allowed), string(denied)}; err != nil || got != want || changed != (want != [2]string{}) {
			t.Errorf("%q gave %q, %v, %v; want %q", list, got, changed, err, want)
		}
	}
}
