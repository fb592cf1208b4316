package pool

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/petiole/petiole/pkg/api"
)

func seedRapid(t *testing.T) {
	t.Helper()
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if given[name] {
			continue
		}
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
}

// server has one pool's slices, by name.
type server map[string]*Slice

func (s server) list() []*Slice { return slices.Collect(maps.Values(s)) }

// apply makes the first few writes. The scheduler may look after each.
func (s server) apply(t *rapid.T, writes Writes, count int) {
	for i, slice := range slices.Concat(writes.Delete, writes.Update, writes.Create)[:count] {
		isNew := i >= len(writes.Delete)+len(writes.Update)
		if _, exists := s[slice.Name]; exists == isNew {
			t.Fatalf("write %d of %d, to %s, would be refused", i, writes.Count(), slice.Name)
		}
		s[slice.Name] = slice
		if i < len(writes.Delete) {
			delete(s, slice.Name)
		}
		s.usable(t)
	}
}

// usable returns what the scheduler may allocate: the highest generation's slots, once it has all of those slices.
func (s server) usable(t *rapid.T) map[string]Reach {
	var highest int64
	for _, slice := range s {
		highest = max(highest, slice.Spec.Pool.Generation)
	}
	newest := slices.DeleteFunc(s.list(), func(slice *Slice) bool { return slice.Spec.Pool.Generation < highest })
	slots := map[string]Reach{}
	for _, slice := range newest {
		if len(slice.Spec.Devices) > resourcev1.ResourceSliceMaxDevices {
			t.Fatalf("%s has %d slots", slice.Name, len(slice.Spec.Devices))
		}
		if slice.Spec.Pool.Slices != len(newest) {
			return nil
		}
	}
	for _, slice := range newest {
		for _, slot := range slice.Spec.Devices {
			if _, twice := slots[slot.Name]; twice {
				t.Fatalf("%s is in two slices of a whole generation", slot.Name)
			}
			slots[slot.Name] = slice.Spec.Reach
		}
	}
	return slots
}

// converge must take one round.
func (s server) converge(t *rapid.T, wanted Wanted) Writes {
	writes := wanted.Plan(s.list())
	s.apply(t, writes, writes.Count())
	if again := wanted.Plan(s.list()); again.Count() > 0 {
		t.Fatalf("a second round has %d writes", again.Count())
	}
	got, count := s.usable(t), 0
	for _, group := range wanted.Groups {
		for _, d := range group.Devices {
			count += len(d.Taken) + max(0, d.Free)
			for _, slot := range d.slots() {
				if name := SlotName(d.Digest, slot); !got[name].equal(group.Reach) {
					t.Fatalf("%s can be used on %+v, want %+v", name, got[name], group.Reach)
				}
			}
		}
	}
	if len(got) != count || count == 0 && len(s) > 0 {
		t.Fatalf("%d slices give the scheduler %d slots, want %d", len(s), len(got), count)
	}
	for _, slice := range s {
		if slice.Spec.Pool.Slices != len(s) {
			t.Fatalf("%s has %+v among %d slices", slice.Name, slice.Spec.Pool, len(s))
		}
	}
	return writes
}

func reachNumber(n int) Reach {
	return Reach{NodeSelector: &NodeSelector{Terms: []Term{{Labels: []Requirement{{Key: fmt.Sprint("reach", n), Operator: "Exists"}}}}}}
}

type placed struct {
	Device
	reach int
}

func wantedOf(devices map[int]placed) Wanted {
	wanted := Wanted{Configuration: api.Key{Namespace: "yard", Name: "gate"}}
	for reach := range 3 {
		wanted.Groups = append(wanted.Groups, Group{Reach: reachNumber(reach)})
	}
	for _, n := range slices.Sorted(maps.Keys(devices)) {
		group := &wanted.Groups[devices[n].reach]
		group.Devices = append(group.Devices, devices[n].Device)
	}
	return wanted
}

func deviceNumber(n, free int) Device {
	digest := api.Digest(fmt.Sprint(n), "", 4)
	return Device{Instance: "gate-" + digest, Digest: digest, Free: free}
}

func TestPlanConvergesFromAnywhere(t *testing.T) {
	seedRapid(t)
	rapid.Check(t, func(t *rapid.T) {
		s, devices := server{}, map[int]placed{}
		number, reach := rapid.IntRange(0, 7), rapid.IntRange(0, 2)
		t.Repeat(map[string]func(*rapid.T){
			"change": func(t *rapid.T) {
				n := number.Draw(t, "device")
				d := deviceNumber(n, rapid.SampledFrom([]int{1, 2, 60, 127, 128, 129, 300, 0, -1}).Draw(t, "free"))
				d.Taken = rapid.SliceOfNDistinct(rapid.IntRange(0, 200), 0, 3, rapid.ID).Draw(t, "taken")
				d.Attributes = map[string]string{"name": rapid.SampledFrom([]string{"", "gate"}).Draw(t, "name")}
				devices[n] = placed{d, reach.Draw(t, "reach")}
			},
			"move all": func(t *rapid.T) {
				for _, n := range slices.Sorted(maps.Keys(devices)) {
					devices[n] = placed{devices[n].Device, reach.Draw(t, "reach")}
				}
			},
			"remove":   func(t *rapid.T) { delete(devices, number.Draw(t, "device")) },
			"converge": func(t *rapid.T) { s.converge(t, wantedOf(devices)) },
			"fail midway": func(t *rapid.T) {
				writes := wantedOf(devices).Plan(s.list())
				s.apply(t, writes, rapid.IntRange(0, writes.Count()).Draw(t, "writes"))
			},
			"wipe some": func(t *rapid.T) {
				for _, name := range slices.Sorted(maps.Keys(s)) {
					if rapid.Bool().Draw(t, "wiped") {
						delete(s, name)
					}
				}
			},
		})
		s.converge(t, wantedOf(devices))
		s.converge(t, Wanted{})
	})
}

// A device's slots may be in as many slices, since all first slots come first.
func TestAPlugRewritesOnlyItsOwnSlices(t *testing.T) {
	seedRapid(t)
	rapid.Check(t, func(t *rapid.T) {
		s, devices := server{}, map[int]placed{}
		capacity := rapid.SampledFrom([]int{1, 1, 3}).Draw(t, "capacity")
		for n := range rapid.SampledFrom([]int{127, 128, 129, 257, 1}).Draw(t, "devices") {
			devices[n] = placed{Device: deviceNumber(n, capacity)}
		}
		s.converge(t, wantedOf(devices))
		for range 5 {
			n, before := rapid.IntRange(0, 300).Draw(t, "device"), len(s)
			if _, plugged := devices[n]; plugged {
				delete(devices, n)
			} else {
				devices[n] = placed{Device: deviceNumber(n, capacity)}
			}
			if writes := s.converge(t, wantedOf(devices)); len(s) == before && writes.Count() > capacity {
				t.Fatalf("one device of capacity %d took %d writes among %d slices", capacity, writes.Count(), before)
			}
		}
	})
}

func TestFirstSlotsComeFirstAndTakenOnesKeepTheirNames(t *testing.T) {
	devices := []Device{{Digest: "b", Free: 2}, {Digest: "a", Taken: []int{5, 1, 5}, Free: 2}, {Digest: "c", Taken: []int{1}, Free: -1}}
	var got []string
	for _, slot := range (Wanted{}).slotsOf(devices) {
		got = append(got, slot.Name)
	}
	if want := strings.Fields("a-0 b-0 a-1 b-1 c-1 a-2 a-5"); !slices.Equal(got, want) {
		t.Errorf("the slots are %v, want %v", got, want)
	}
}

func TestSelectorsFindTheCommonAttributesOnEveryDevice(t *testing.T) {
	d := Device{Instance: "gate-0a1b2c", Attributes: map[string]string{NamespaceAttribute: "forged", "servicePort": "554"}}
	local, shared := Wanted{Configuration: api.Key{Namespace: "yard"}, Node: "edge"}.describe(d), Wanted{}.describe(d)
	if *local[NamespaceAttribute].String != "yard" || *local["serial"].String != "" || *local["interface"].Int != -1 {
		t.Errorf("a local device has %+v", local)
	}
	if *shared["location"].String != "" || *shared["servicePort"].Int != 554 {
		t.Errorf("a shared device has %+v", shared)
	}
}

func objectName(t *rapid.T, label string) string {
	length := rapid.SampledFrom([]int{253, 1, 54, 63, 64, 125, 126}).Draw(t, label+" length")
	part := rapid.SampledFrom([]string{"a", "a.", "ab.", "a-", "7"}).Draw(t, label)
	return strings.Repeat(part, length)[:length-1] + "z"
}

func TestSlicesAreValidWhateverTheNamesAndAttributes(t *testing.T) {
	seedRapid(t)
	hostile := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-z_0-9]{1,34}`), rapid.SampledFrom([]string{
		"", "\xff\xfe", strings.Repeat("é", 40), strings.Repeat("\xff ", 30), "a/b", "a\n", "\x00", "interface", "99999999999999999999",
	}))
	rapid.Check(t, func(t *rapid.T) {
		key := api.Key{Namespace: strings.Repeat("n", rapid.SampledFrom([]int{63, 1}).Draw(t, "namespace")), Name: objectName(t, "name")}
		wanted, reach := Wanted{Configuration: key}, reachNumber(0)
		if !rapid.Bool().Draw(t, "shared") {
			wanted.Node = objectName(t, "node")
			reach = Reach{NodeName: wanted.Node}
		}
		digest := strings.Repeat("f", 32)
		d := Device{Instance: api.InstanceName(key.Name, digest), Digest: digest, Taken: []int{api.MaxCapacity}, Free: 1}
		d.Attributes = rapid.MapOf(hostile, hostile).Draw(t, "attributes")
		for i := range rapid.SampledFrom([]int{0, 40}).Draw(t, "more") {
			d.Attributes[fmt.Sprint("key", i)] = ""
		}
		wanted.Groups = []Group{{Reach: reach, Devices: []Device{d}}}
		slice := wanted.Plan(nil).Create[0]
		if again := wanted.Plan([]*Slice{throughTheAPI(t, slice)}); again.Count() > 0 {
			t.Fatalf("%+v would be written for ever", slice)
		}
		if name := slice.Spec.Pool.Name; Name(Configuration(name), wanted.Node) != name {
			t.Fatalf("%s does not lead back to its Configuration", name)
		}
	})
}

// convert fails if To lacks a field.
func convert[To, From Slice | resourcev1.ResourceSlice](t *rapid.T, from *From) (to *To) {
	data, err := json.Marshal(from)
	if err != nil {
		t.Fatalf("%v", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&to); err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	return to
}

// throughTheAPI checks a slice as the API server does, and returns what that would send back.
func throughTheAPI(t *rapid.T, slice *Slice) *Slice {
	typed := convert[resourcev1.ResourceSlice](t, slice)
	faults := validation.IsDNS1123Subdomain(typed.Name)
	require := func(holds bool, what string) {
		if !holds {
			faults = append(faults, what)
		}
	}
	require(len(typed.Spec.Pool.Name) <= resourcev1.PoolNameMaxLength, "the pool's name is too long")
	require((typed.Spec.NodeName == nil) != (typed.Spec.NodeSelector == nil), "it needs one reach")
	for part := range strings.SplitSeq(typed.Spec.Pool.Name, "/") {
		faults = append(faults, validation.IsDNS1123Subdomain(part)...)
	}
	for _, device := range typed.Spec.Devices {
		faults = append(faults, validation.IsDNS1123Label(device.Name)...)
		require(len(device.Attributes) <= resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice, "too many attributes")
		for name, value := range device.Attributes {
			faults = append(faults, content.IsCIdentifier(string(name))...)
			require(len(name) <= resourcev1.DeviceMaxIDLength, "an attribute's name is too long")
			require((value.StringValue == nil) != (value.IntValue == nil), "an attribute needs one value")
			if text := value.StringValue; text != nil {
				require(len(*text) <= resourcev1.DeviceAttributeMaxValueLength && utf8.ValidString(*text), "a value is too long, or no text")
			}
		}
	}
	if len(faults) > 0 {
		t.Fatalf("%s is refused: %q", typed.String(), faults)
	}
	back := convert[Slice](t, typed)
	if !reflect.DeepEqual(back, slice) {
		t.Fatalf("%+v came back as %+v", slice, back)
	}
	return back
}

func FuzzParseSlot(f *testing.F) {
	for _, name := range []string{"0a1b2c-0", "0a1b2c-10000", "a-01", "a-+1", "a--1", "a-1-2", "-0", "a-", "a", "", "a-99999999999999999999"} {
		f.Add(name, uint16(0))
	}
	f.Fuzz(func(t *testing.T, name string, number uint16) {
		if digest, slot, valid := ParseSlot(name); valid && (digest == "" || slot < 0 || SlotName(digest, slot) != name) {
			t.Errorf("%q is taken for slot %d of %q", name, slot, digest)
		}
		want := api.Digest(name, "", api.DigestBytes)
		if digest, slot, valid := ParseSlot(SlotName(want, int(number))); !valid || digest != want || slot != int(number) {
			t.Errorf("slot %d of %s came back as %d of %s", number, want, slot, digest)
		}
	})
}
