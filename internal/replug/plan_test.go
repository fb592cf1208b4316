//go:build linux

package replug

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/contract/order"
)

const hour = order.Uptime(time.Hour)

func tty(device string, minor uint32, until order.Uptime) order.File {
	return order.File{Device: device, Part: "tty", Number: order.Number{Kind: "c", Major: 188, Minor: minor}, Permissions: "rw", Until: until}
}

func TestRules(t *testing.T) {
	null := order.File{Number: order.Number{Kind: "c", Major: 1, Minor: 3}, Until: 2 * hour}
	readOnly := tty("b", 0, 0)
	readOnly.Permissions = "r"
	for name, test := range map[string]struct {
		files, former []order.File
		unplugged     map[order.File]order.Uptime
		want          string
	}{
		"another number":           {[]order.File{tty("a", 1, 0)}, []order.File{tty("a", 0, 2*hour)}, nil, "[{c 188:0 } {c 188:1 rw}]"},
		"the same number":          {[]order.File{tty("a", 0, 0)}, []order.File{tty("a", 0, 2*hour)}, nil, "[{c 188:0 rw}]"},
		"its other device has it":  {[]order.File{readOnly}, []order.File{tty("a", 0, 2*hour)}, nil, "[{c 188:0 r}]"},
		"lost long before":         {[]order.File{tty("a", 1, 0)}, []order.File{tty("a", 0, hour/2)}, nil, "[{c 188:1 rw}]"},
		"lost just before":         {nil, []order.File{tty("a", 0, hour-1)}, nil, "[]"},
		"the agent does not know":  {[]order.File{tty("a", 0, 0)}, nil, map[order.File]order.Uptime{tty("a", 0, 0): 2 * hour}, "[{c 188:0 }]"},
		"the order is older":       {[]order.File{tty("a", 0, 0)}, nil, map[order.File]order.Uptime{tty("a", 0, 0): hour / 2}, "[]"},
		"what every container has": {nil, []order.File{null}, nil, "[]"},
	} {
		t.Run(name, func(t *testing.T) {
			p := task{orders: map[string]order.Order{"o": {Files: test.files, Former: test.former}}, unplugged: test.unplugged}.plan(hour)
			if got := fmt.Sprint(p.rules(p.numbers(hour))); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestAfterASwapThePathsAreThoseOfTheContainersStart(t *testing.T) {
	swapped := task{orders: map[string]order.Order{"o": {Files: []order.File{tty("b", 0, 0)}, Former: []order.File{tty("a", 0, hour)}}}}
	for started, want := range map[order.Uptime]string{hour - 1: "a", hour + 1: "b"} {
		if got := swapped.plan(started).likeliestFirst(started)[0].Device; got != want {
			t.Errorf("a container of %v has %s, want %s", started, got, want)
		}
	}
}

func TestOnlyANewPartOfTheSameDeviceInheritsAPlace(t *testing.T) {
	at := func(device, part string) order.File {
		return order.File{Device: device, Part: part, Path: "/dev/zigbee"}
	}
	for want, present := range map[string][]order.File{
		"renamed": {at("b", "another's"), at("a", "renamed")},
		"tty":     {at("a", "second"), at("a", "tty")},
	} {
		l := layout{Places: []place{{Device: "a", Part: "tty", Path: "/dev/zigbee"}}}
		l.passOn(present)
		if got := l.Places[0].Part; got != want {
			t.Errorf("the place is for %s, want %s", got, want)
		}
	}
}

func TestLogLinks(t *testing.T) {
	id := strings.Repeat("0f", 32)
	const target = "/var/log/pods/home_app-1_a1-b2/main-x/3.log"
	if got, ok := parseLink("app-1_home_main-x-"+id+".log", target); !ok || got != (container{id: id, podUID: "a1-b2", name: "main-x"}) {
		t.Errorf("got %+v, %v", got, ok)
	}
	for _, name := range []string{"app-1_home_main-x-" + id[:40] + ".log", "app-2_home_main-x-" + id + ".log", id + ".log", ""} {
		if got, ok := parseLink(name, target); ok {
			t.Errorf("%q gave %+v", name, got)
		}
	}
}

func FuzzLogLinks(f *testing.F) {
	f.Add("a_b_c-"+strings.Repeat("0", 64)+".log", "/var/log/pods/b_a_u/c/0.log")
	f.Fuzz(func(t *testing.T, name, target string) {
		if c, ok := parseLink(name, target); ok && (len(c.id) != 64 || strings.ContainsAny(c.id, "/.") || c.podUID == "") {
			t.Errorf("got %+v", c)
		}
	})
}

func FuzzTheKubeletsLinksAreReadBack(f *testing.F) {
	f.Add("app.log", "home", "main-x", "a1-b2")
	valid := regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)
	f.Fuzz(func(t *testing.T, pod, namespace, name, uid string) {
		if slices.ContainsFunc([]string{pod, namespace, name, uid}, func(word string) bool { return !valid.MatchString(word) }) {
			t.Skip()
		}
		want := container{id: strings.Repeat("0f", 32), podUID: uid, name: name}
		link, target := pod+"_"+namespace+"_"+name+"-"+want.id, "/var/log/pods/"+namespace+"_"+pod+"_"+uid+"/"+name+"/0.log"
		if got, ok := parseLink(link+".log", target); !ok || got != want {
			t.Errorf("%s gives %+v, %v", link, got, ok)
		}
		if got, ok := parseLink(link[:len(link)-1]+".log", target); ok {
			t.Errorf("a name that was cut gives %+v", got)
		}
	})
}
