package selector_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/kubectl/selector"
	"github.com/petiole/petiole/pkg/api"
)

func stick(vendor, serial string) selector.Attributes {
	return selector.Of(&api.Instance{Status: api.InstanceStatus{Attributes: map[string]string{"vendor": vendor, "serial": serial, "interface": "1"}}})
}

// compile lets @ stand for the attributes.
func compile(source string) (selector.List, error) {
	return selector.Compile([]string{strings.ReplaceAll(source, "@", `device.attributes["akri.sh"]`)})
}

func TestSelects(t *testing.T) {
	for source, want := range map[string]string{
		`device.driver == "akri.sh" && @.interface == 1`: "true <nil>",
		`@.port == ""`:       "true <nil>",
		`@.interface == "1"`: "false <nil>",
		`cel.bind(a, @, a.serial.lowerAscii() == "ab")`: "true <nil>",
		`@.?txt_room.orValue("") == "hall"`:             "false <nil>",
		`has(device.attributes["other.example"].model)`: "false <nil>",
		`"memory" in device.capacity["akri.sh"]`:        "false <nil>",
		`@.txt_room == "hall"`:                          "no such key: txt_room",
		`@.serial`:                                      "of type string",
	} {
		list, err := compile(source)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintln(list.Selects(stick("10c4", "AB"))); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
	if _, err := compile(`semver(@.model).major() > 1`); err == nil {
		t.Error("it judges a function that it lacks")
	}
}

func TestNearestMiss(t *testing.T) {
	devices := []selector.Attributes{stick("0403", "other"), stick("10c4", "zzzzzz"), stick("10c4", "A1B2C3")}
	for source, want := range map[string]string{
		`@.vendor == "10c4" && @.serial == "x"`:       `1 @.serial == "x": its serial is "zzzzzz"`,
		`@.vendor == "10c4" && @.serial == "A1B2C4"`:  `2 @.serial == "A1B2C4": its serial is "A1B2C3"`,
		`@.interface == "1"`:                          `0 @.interface == "1": its interface is the number 1`,
		`has(@.txt_room) && @.vendor == "10c4"`:       `1 has(@.txt_room): it has no txt_room`,
		`@["port"] == "1-1" || @.model == "m"`:        `0 @["port"] == "1-1" || @.model == "m": its model is "", and its port is ""`,
		`cel.bind(a, @, a.vendor == "qqqq")`:          `0 cel.bind(a, @, a.vendor == "qqqq"): its vendor is "0403"`,
		`device.driver == "x" && @.interface > 1 + 1`: `0 device.driver == "x"; and @.interface > 1 + 1: its interface is the number 1`,
	} {
		list, err := compile(source)
		if err != nil {
			t.Fatal(err)
		}
		at, how := list.NearestMiss(devices)
		if got := strings.ReplaceAll(fmt.Sprint(at, " ", how), `device.attributes["akri.sh"]`, "@"); got != want {
			t.Errorf("%s:\n got %s\nwant %s", source, got, want)
		}
	}
}

// A miss is explained by the terms that are split from the selector, so together they must say what it does.
func FuzzAMissNamesATerm(f *testing.F) {
	f.Add(`@.vendor == "10c4" && (@.serial == "X" || @.interface > 1)`)
	f.Add(`has(@.room) && cel.bind(a, @, a.room in ["a"]) && [1].all(i, i < 0)`)
	f.Fuzz(func(t *testing.T, source string) {
		if len(source) > 200 {
			t.Skip()
		}
		list, err := compile(source)
		if err != nil {
			return
		}
		device := stick("10c4", "AB")
		selected, err := list.Selects(device)
		if _, miss := list.NearestMiss([]selector.Attributes{device}); err == nil && selected != (miss == "") {
			t.Errorf("selected is %t, and the miss %q", selected, miss)
		}
	})
}
