package external

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/petiole/petiole/internal/discovery/external/protocol"
)

func onSocket(name string) *protocol.RegisterDiscoveryHandlerRequest {
	return &protocol.RegisterDiscoveryHandlerRequest{Name: name, Endpoint: "/elsewhere/" + name + ".sock"}
}

func TestBuiltInNames(t *testing.T) {
	r := newRig(t)
	r.timing.refusal = time.Second
	must(t, r.start().register(onSocket("udev")))
	r.awaitFault(`"udev" is ignored`)
	must(t, r.register(onSocket("onvif")))
	eventually(t, "the news", func() bool { return r.newNames.Load() == "onvif" })
	if r.Handler("udev") != nil || !slices.Equal(r.Names(), []string{"onvif"}) {
		t.Errorf("the names are %v", r.Names())
	}
	r.awaitFault("<nil>")
	r.stop()
	r.options.Replace = nil
	r.load()
	if r.Handler("onvif") != nil {
		t.Error("a replacement outlived the permission")
	}
	r.options.Replace = []string{"udevv"}
	if _, err := New(r.options); err == nil {
		t.Error("a misspelt name can be replaced")
	}
}

func TestRefusedRegistrations(t *testing.T) {
	r := newRig(t).start()
	for want, bad := range map[string]*protocol.RegisterDiscoveryHandlerRequest{
		"its endpoint must be": {},
		"absolute path":        {Endpoint: "http://192.0.2.1:1"},
		"agent's own socket":   {Endpoint: r.socketPath()},
		"the limit is 107":     {Endpoint: "/" + strings.Repeat("a", 107)},
		"no TLS":               {Endpoint: "https://192.0.2.1:1", EndpointType: protocol.EndpointType_NETWORK},
		"http://host:port":     {Endpoint: "http://192.0.2.1", EndpointType: protocol.EndpointType_NETWORK},
		"endpoint type is 7":   {Endpoint: "/a", EndpointType: 7},
	} {
		bad.Name = "x"
		if err := r.register(bad); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		r.awaitFault(want)
	}
	if len(r.Names()) > 0 {
		t.Errorf("the names are %v", r.Names())
	}
	must(t, r.register(onSocket("x")))
	r.awaitFault("<nil>")
	if err := r.register(onSocket("a\nb")); err == nil {
		t.Error("a name with a line break is taken")
	}
}

func TestSocketsAreSoughtOnlyInTheDirectory(t *testing.T) {
	for written, want := range map[string]string{"/d/sub/a": "/d/sub/a", "unix:///d/a": "/d/a", "/d/../run/a": "/d/a", "/dd/a": "/d/a"} {
		if got, err := locateSocket(written, "/d"); err != nil || got.address != want {
			t.Errorf("%s: got %v, %v", written, got, err)
		}
	}
}

func TestLimits(t *testing.T) {
	r := newRig(t).start()
	r.serve("live.sock", listing("a"))
	run := r.discover()
	lists(run, "a", "")
	for i := range maxEndpoints {
		must(t, r.register(&protocol.RegisterDiscoveryHandlerRequest{Name: "x", Endpoint: fmt.Sprintf("/%d.sock", i)}))
	}
	if saved := r.saved(); strings.Count(saved, `"name"`) != maxEndpoints || strings.Contains(saved, `"/0.sock"`) || !strings.Contains(saved, "live.sock") {
		t.Errorf("the oldest idle endpoint did not make room: %s", saved)
	}
	for i := range maxNames {
		if _, err := r.add(record{Name: fmt.Sprint(i), Endpoint: "/a"}, nil); (err != nil) != (i == maxNames-1) {
			t.Fatalf("name %d: %v", i, err)
		}
	}
}

func TestTheSocketIsKeptInPlace(t *testing.T) {
	r := newRig(t)
	must(t, os.MkdirAll(r.options.Dir, 0o755))
	rival, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(r.options.Dir, protocol.RegistrationSocket)})
	must(t, err)
	r.start().awaitFault("another program is serving")
	rival.SetUnlinkOnClose(false)
	must(t, rival.Close())
	r.awaitFault("<nil>")
	for _, removed := range []string{r.socketPath(), r.options.Dir} {
		if info, err := os.Stat(r.options.Dir); err != nil || info.Mode().Perm() != 0o700 {
			t.Fatalf("the directory is %v, %v", info, err)
		}
		must(t, os.Rename(removed, r.options.Dir+"-"+filepath.Base(removed)))
		must(t, r.register(onSocket("x")))
	}
	r.stop()
	if _, err := os.Lstat(r.socketPath()); err == nil {
		t.Error("the socket is left behind")
	}
}

func TestAnOpenDirectoryIsNotTrusted(t *testing.T) {
	r := newRig(t).start()
	r.serve("1.sock", listing("a"))
	r.stop()
	must(t, os.Chmod(r.options.Dir, 0o777))
	r.load()
	fails(r.discover(), "other users may write")
	must(t, os.Chmod(r.options.Dir, 0o777|os.ModeSticky))
	r.start().awaitFault("a directory that users share")
}

func TestTheFile(t *testing.T) {
	sample, err := os.ReadFile("testdata/handlers-v1.json")
	must(t, err)
	for fault, content := range map[string]string{"": string(sample), "torn or corrupt": string(sample[:50]), "format 2": `{"version": 2, "endpoints": 1}`, "format 0": "{}"} {
		t.Run(fault, func(t *testing.T) {
			r := newRig(t)
			path := filepath.Join(r.options.StateDir, fileName)
			must(t, replaceFile(path, []byte(content)))
			if fault == "" {
				r.load()
				must(t, os.Remove(path))
				r.save()
				if !slices.Equal(r.Names(), []string{"sensors", "tags"}) || r.saved() != content {
					t.Errorf("the sample gives %v, and is saved as %s", r.Names(), r.saved())
				}
				return
			}
			must(t, replaceFile(path+".aside-1", nil))
			r.start().awaitFault(fault)
			must(t, r.register(onSocket("x")))
			if aside, _ := os.ReadFile(path + ".aside-2"); string(aside) != content || !strings.Contains(r.saved(), "x.sock") {
				t.Errorf("set aside %q, saved %q", aside, r.saved())
			}
		})
	}
}

func TestAFailedSaveStopsNothing(t *testing.T) {
	r := newRig(t)
	obstacle := filepath.Join(r.options.StateDir, fileName+".new")
	must(t, os.MkdirAll(obstacle, 0o700))
	p := r.start().serve("1.sock", listing("a"))
	lists(r.discover(), "a", "")
	r.awaitFault("will be forgotten")
	must(t, os.Remove(obstacle))
	must(t, r.register(p.registration))
	r.awaitFault("<nil>")
}
