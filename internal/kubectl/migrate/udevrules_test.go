package migrate

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
)

func verdict(source string) string {
	rule := readAsAkri(source)
	return rule.refusal + strings.Join(rule.differences(), "\n")
}

// The corpus has what each rule finds under Akri, and what it is meant to, and does, find here.
func TestEveryRuleThatFindsOtherDevicesIsReported(t *testing.T) {
	data, err := os.ReadFile("../../../testdata/inputs/udev-rules.json")
	must(t, err)
	var corpus []struct {
		ID, Rule, Error string
		Devnodes        []string
		Akri            struct {
			Devnodes, WithoutNode []string
			Panic                 string
		}
	}
	must(t, json.Unmarshal(data, &corpus))
	var needless []string
	for _, r := range corpus {
		if r.Error != "" {
			continue
		}
		differs := !slices.Equal(r.Devnodes, r.Akri.Devnodes) || len(r.Akri.WithoutNode) > 0
		if refused := readAsAkri(r.Rule).refusal != ""; refused != (r.Akri.Panic != "") {
			t.Errorf("%s: refused is %t, but Akri gives %q", r.ID, refused, r.Akri.Panic)
		} else if reported := verdict(r.Rule) != ""; differs && !reported {
			t.Errorf("%s is not reported: %s", r.ID, r.Rule)
		} else if reported && !differs && !refused {
			needless = append(needless, r.ID)
		}
	}
	equal(t, "reported, though equal on that host", needless, "[tag-and-set]")
}

func TestEachDifferenceIsNamed(t *testing.T) {
	for rule, words := range map[string]string{
		`ENV{A}=="1", ENV{B}=="2"`:                  "any one of the ENV==",
		`SUBSYSTEM=="tty", SUBSYSTEM=="usb"`:        "any one of the SUBSYSTEM==",
		`DEVPATH=="/devices/virtual/mem/null"`:      "filters nothing",
		`KERNEL=="a" KERNEL=="b"`:                   `drops KERNEL=="b"`,
		`KERNELS=="video*"`:                         "as a glob too",
		`ATTRS{x}=="a|ab"`:                          "longer choice",
		`TAG=="seat*"`:                              "literal in Akri",
		`ENV{A}=="*"`:                               "holds in Petiole",
		`ATTR{a}!=""`:                               "fails in Petiole",
		`ATTRS{vendor}=="8086"`:                     "ignores the case and 0x",
		`SYMLINK=="zigbee"`:                         "grammar ends at SYMLINK",
		`KERNEL=="a",`:                              "ends in a comma",
		`KERNEL == "a"`:                             "grammar",
		`ATTRS{vendor}=="0x8086" , KERNEL=="a[0]*"`: "",
		`ATTRS{product}=="Sonoff.*"`:                "",
	} {
		if got := verdict(rule); !strings.Contains(got, words) || words == "" && got != "" {
			t.Errorf("%s: got %q, want %q", rule, got, words)
		}
	}
}

func TestOnlyARuleOfIDsAloneMatchesWholeUnits(t *testing.T) {
	for rule, want := range map[string]bool{
		`ATTRS{idVendor}=="10c4", ATTRS{idProduct}=="ea60"`: true,
		`SUBSYSTEM=="usb", ATTRS{idVendor}=="10c4"`:         false,
		`ATTR{idVendor}=="10c4"`:                            false,
	} {
		if got := readAsAkri(rule).matchesWholeUnits(); got != want {
			t.Errorf("%s: got %t", rule, got)
		}
	}
}

func FuzzAkrisRules(f *testing.F) {
	f.Add(`KERNEL=="a*", ATTRS{b}!="c|d" ENV{e}==""`)
	f.Fuzz(func(t *testing.T, source string) {
		rule := readAsAkri(source)
		if differences := rule.differences(); rule.refusal != "" && len(differences) > 0 {
			t.Errorf("a refused rule has differences: %q", differences)
		}
		for _, term := range rule.terms {
			if !strings.Contains(source, term.text) {
				t.Errorf("%q is not in the rule", term.text)
			}
		}
	})
}
