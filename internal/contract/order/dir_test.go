package order_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/contract/order"
)

func stick() order.File {
	return order.File{
		Device: "home/zigbee-1", Part: "tty", Number: order.Number{Kind: "c", Major: 188}, Path: "/dev/zigbee", Permissions: "rw", HostPath: "/dev/ttyUSB0", Inode: 7,
	}
}

func TestAnOrderIsReadAsItWasWritten(t *testing.T) {
	dir, want := order.Orders(t.TempDir()), order.Order{PodUID: "uid", Containers: []string{"main"}, Files: []order.File{stick()}, Changed: 5}
	if names, err := dir.Names(); names != nil || err != nil {
		t.Fatalf("before the first there are %q, %v", names, err)
	}
	if err := dir.Write("a", want); err != nil {
		t.Fatal(err)
	}
	if got, err := dir.Read("a"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOrdersThatTheAgentCannotHaveWrittenAreRefused(t *testing.T) {
	with := func(change func(*order.File)) func(order.Dir[order.Order]) error {
		file := stick()
		change(&file)
		return func(dir order.Dir[order.Order]) error { return dir.Write("a", order.Order{Files: []order.File{file}}) }
	}
	file := func(dir order.Dir[order.Order]) string { return filepath.Join(string(dir), "a.json") }
	for name, test := range map[string]struct {
		harm func(order.Dir[order.Order]) error
		want string
	}{
		"a path that climbs": {with(func(f *order.File) { f.Path = "/dev/../etc/passwd" }), "no path in a container"},
		"a relative path":    {with(func(f *order.File) { f.Path = "dev/zigbee" }), "no path in a container"},
		"outside /dev":       {with(func(f *order.File) { f.HostPath = "/home/tty" }), "not below /dev"},
		"every device":       {with(func(f *order.File) { f.Number.Kind = "a" }), `the kind "a"`},
		"no number":          {with(func(f *order.File) { f.Number = order.Number{} }), `the kind ""`},
		"a second rule":      {with(func(f *order.File) { f.Permissions = "r\na" }), "permissions"},
		"an open directory":  {func(dir order.Dir[order.Order]) error { return os.Chmod(string(dir), 0o777) }, "another user can write"},
		"an open file":       {func(dir order.Dir[order.Order]) error { return os.Chmod(file(dir), 0o660) }, "another user can write"},
		"a link": {func(dir order.Dir[order.Order]) error {
			_ = os.Rename(file(dir), file(dir)+".real")
			return os.Symlink("a.json.real", file(dir))
		}, "another user can write"},
		"too large": {func(dir order.Dir[order.Order]) error {
			return dir.Write("a", order.Order{Grant: strings.Repeat("a", 2<<20)})
		}, "at most 1048576 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := order.Orders(t.TempDir())
			if err := dir.Write("a", order.Order{Files: []order.File{stick()}}); err != nil {
				t.Fatal(err)
			}
			if err := test.harm(dir); err != nil {
				t.Fatal(err)
			}
			if got, err := dir.Read("a"); err == nil || !strings.Contains(err.Error(), test.want) || got.Files != nil {
				t.Errorf("got %+v, %v; want an error with %q", got, err, test.want)
			}
		})
	}
}

func FuzzCheck(f *testing.F) {
	seed, _ := json.Marshal(order.Order{Files: []order.File{stick()}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, content []byte) {
		var o order.Order
		if json.Unmarshal(content, &o) != nil || o.Check() != nil {
			return
		}
		for _, file := range o.Files {
			if strings.Contains(file.Path+"/"+file.HostPath+"/", "/../") || len(strings.Fields(file.Number.String()+" "+file.Permissions+"m")) != 3 {
				t.Errorf("%+v passed", file)
			}
		}
	})
}

// petiole-replug takes up its own result again after a restart, and writes it back.
func FuzzAResultSurvivesARewrite(f *testing.F) {
	f.Add([]byte(`{"podUID":"uid","container":"main","started":5,"versions":{"a":7},"rulesSet":true,"numbers":[{"kind":"c","major":188}]}`))
	f.Add([]byte(`{"podUID":"uid","fault":"\ud800"}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		dir := order.Dir[order.Result](t.TempDir())
		if err := errors.Join(os.Chmod(string(dir), 0o700), os.WriteFile(filepath.Join(string(dir), "a.json"), content, 0o600)); err != nil {
			t.Fatal(err)
		}
		first, err := dir.Read("a")
		if err != nil {
			if !reflect.DeepEqual(first, order.Result{}) {
				t.Errorf("%v comes with %+v", err, first)
			}
			return
		}
		if err := dir.Write("a", first); err != nil {
			t.Fatal(err)
		}
		if second, err := dir.Read("a"); err != nil || first.PodUID == "" || fmt.Sprintf("%+v", first) != fmt.Sprintf("%+v", second) {
			t.Errorf("%+v became %+v, %v", first, second, err)
		}
	})
}
