package state

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func sample(tb testing.TB, version int) []byte {
	tb.Helper()
	return namedSample(tb, fmt.Sprint("v", version))
}

func namedSample(tb testing.TB, name string) []byte {
	tb.Helper()
	data, err := os.ReadFile("testdata/state-" + name + ".json")
	must(tb, err)
	return data
}

func storeWith(t *testing.T, content []byte) *Store {
	t.Helper()
	store, err := NewStore(t.TempDir())
	must(t, err)
	must(t, os.WriteFile(store.path(), content, 0o600))
	return store
}

// restored starts an inventory and its back ends from a file, and puts what they would save in its place.
func restored(tb testing.TB, file *File) *offer.Offers {
	tb.Helper()
	inv, err := inventory.New(inventory.Options{Node: "node-a", LinkDir: "/run/petiole", Now: time.Now})
	must(tb, err)
	offers := offer.New(inv, offer.Options{})
	claims := ledger.New(inv)
	offers.Restoring(file.Inventory)
	claims.Restoring(file.Inventory)
	inv.Restore(file.Inventory)
	offers.Restored(file.Inventory)
	offers.Changes()
	for _, name := range claims.Changes().Specs {
		claims.Spec(name)
	}
	inv.Changes()
	file.Inventory = inv.Saved()
	offers.Save(&file.Inventory)
	claims.Save(&file.Inventory)
	return offers
}

func TestSampleOfEachFormatOpensWhole(t *testing.T) {
	var want bytes.Buffer
	must(t, json.Compact(&want, sample(t, formatVersion)))
	for version := 1; version <= formatVersion; version++ {
		store := storeWith(t, sample(t, version))
		file, err := store.Load()
		must(t, err)
		offers := restored(t, file)
		must(t, store.Save(*file, func() {}))
		got, err := os.ReadFile(store.path())
		must(t, err)
		if !bytes.Equal(got, want.Bytes()) {
			t.Errorf("format %d came back as\n%s\nwant\n%s", version, got, &want)
		}
		// Kubelets replay this path for as long as a pod lives.
		grant, err := offers.Allocate("akri.sh/zigbee", []string{"zigbee-0a1b2c-1"})
		if err != nil || grant.Devices[0].HostPath != "/run/petiole/home/zigbee-0a1b2c/node-"+api.Digest("tty", "", 4) {
			t.Errorf("format %d grants %+v, %v", version, grant, err)
		}
	}
}

// The format's sample stays as its release wrote it. These have the optional fields that came later.
func TestEveryOptionalFieldIsKept(t *testing.T) {
	for _, name := range []string{"v1-all-fields", "v1-dra", "v1-replaced"} {
		data := namedSample(t, name)
		store := storeWith(t, data)
		file, err := store.Load()
		must(t, err)
		restored(t, file)
		must(t, store.Save(*file, func() {}))
		got, err := os.ReadFile(store.path())
		must(t, err)
		var want bytes.Buffer
		must(t, json.Compact(&want, data))
		if !bytes.Equal(got, want.Bytes()) {
			t.Errorf("%s came back as\n%s\nwant\n%s", name, got, &want)
		}
	}
}

func TestUnusableFileIsSetAsideAndNeverOverwritten(t *testing.T) {
	whole, dra := string(sample(t, 1)), string(namedSample(t, "v1-dra"))
	for content, cause := range map[string]string{
		"":                                     "torn or corrupt",
		whole[:len(whole)/2]:                   "torn or corrupt",
		strings.Repeat("\x00", 4096):           "torn or corrupt",
		"{}":                                   "no format version",
		`{"version":99,"configurations":"v9"}`: "format 99",
		strings.Replace(whole, `"home"`, `"../etc"`, 1):    "no Configuration's name",
		strings.Replace(whole, `"0a1b2c"`, `"../../x"`, 1): "no digest",

		strings.Replace(dra, `"uid": "5c1d-01"}`, `"uid": "../x"}`, 1):  "no ResourceClaim's UID",
		strings.Replace(dra, `"uid": "5c1d-02"`, `"uid": "../x"`, 1):    "no ResourceClaim's UID",
		strings.Replace(dra, `"uid": "5c1d-02"`, `"uid": ""`, 1):        "no ResourceClaim's UID",
		strings.Replace(dra, `"uid": "5c1d-02"`, `"uid": "5c1d-01"`, 1): "is repeated",
		strings.Replace(dra, `"waiting-radio"`, `"../pods/x"`, 1):       "no ResourceClaim's name",
		strings.Replace(dra, `"slots": [`, `"lots": [`, 1):              "has no slot",
		strings.Replace(dra, `"podUID"`, `"pod"`, 1):                    "for no pod",
	} {
		store := storeWith(t, []byte(content))
		must(t, os.WriteFile(store.path()+".aside-1", []byte("earlier"), 0o600))
		if file, err := store.Load(); file != nil || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("loading %.30q gave %v, want %q", content, err, cause)
		}
		must(t, store.Save(File{}, func() {}))
		for suffix, want := range map[string]string{".aside-1": "earlier", ".aside-2": content} {
			if got, err := os.ReadFile(store.path() + suffix); err != nil || string(got) != want {
				t.Errorf("%s has %.30q (%v), want %.30q", suffix, got, err, want)
			}
		}
	}
}

func TestFailedSaveKeepsTheOldFile(t *testing.T) {
	store := storeWith(t, sample(t, 1))
	must(t, os.Symlink("/dev/full", store.path()+".new"))
	if err := store.Save(File{}, func() { t.Error("it claims to have replaced the file") }); err == nil {
		t.Fatal("a full disk gave no error")
	}
	if file, err := store.Load(); err != nil || len(file.Configurations) != 2 {
		t.Errorf("afterwards the file is %+v, %v", file, err)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(sample(f, 1))
	f.Add(namedSample(f, "v1-dra"))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := decode(data)
		if err != nil {
			return
		}
		restored(t, file)
		must(t, file.Check())
	})
}

func TestLockKeepsTwoAgentsApart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	first, err := OpenLock(dir, AgentLock)
	must(t, err)
	second, err := OpenLock(dir, AgentLock)
	must(t, err)
	defer second.Close()
	want := func(what string, try func() (bool, error), outcome bool) {
		t.Helper()
		if got, err := try(); got != outcome || err != nil {
			t.Fatalf("%s: %v, %v", what, got, err)
		}
	}
	want("looking at a free lock", second.Taken, false)
	want("taking it after the look", first.TryTake, true)
	want("looking at a taken lock", second.Taken, true)
	want("taking a taken lock", second.TryTake, false)
	first.Close()
	want("taking a released lock", second.TryTake, true)
}

func TestLinksAreRetargetedAndRemoved(t *testing.T) {
	dir, key := LinkDir(t.TempDir()), api.Key{Namespace: "home", Name: "zigbee-0a1b2c"}
	link := func(name string) string {
		target, _ := os.Readlink(filepath.Join(string(dir), "home", "zigbee-0a1b2c", name))
		return target
	}
	must(t, dir.Set(inventory.Links{Instance: key, Targets: map[string]string{"node-a": "/dev/ttyUSB0", "node-b": "/dev/sda"}}))
	must(t, dir.Set(inventory.Links{Instance: key, Targets: map[string]string{"node-a": "/dev/ttyUSB1"}}))
	if link("node-a") != "/dev/ttyUSB1" || link("node-b") != "" || !slices.Equal(dir.Instances(), []api.Key{key}) {
		t.Errorf("the links lead to %q and %q, for %v", link("node-a"), link("node-b"), dir.Instances())
	}
	must(t, dir.Set(inventory.Links{Instance: key}))
	if left, _ := os.ReadDir(string(dir)); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	if dir.Set(inventory.Links{Instance: api.Key{Namespace: "..", Name: "x"}}) == nil {
		t.Error("a name that leaves the directory was accepted")
	}
}
