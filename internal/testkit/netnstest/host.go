// Package netnstest gives a test hosts and networks of its own, from which nothing routes outside.
//
//	netnstest.Run(t, func(self *netnstest.Host) {
//		camera, lan := self.NewHost(), self.NewLAN()
//		lan.Attach(self, "eth0", "192.0.2.1/24")
//		lan.Attach(camera, "eth0", "192.0.2.2/24", "2001:db8::2/64")
//		camera.Do(func() (err error) { listener, err = net.Listen("tcp", ":80"); return err })
//	})
package netnstest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

const (
	threadNetwork = "/proc/thread-self/ns/net"
	patience      = 60 * time.Second
)

// Unavailable skips a test loudly, or fails it if CI is true.
func Unavailable(t *testing.T, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	fmt.Fprintf(os.Stderr, "*** SKIPPED %s: %s ***\n", t.Name(), why)
	t.Skip(why)
}

// Peer returns the path of something that hack/install-peers installs, such as "opcua/node_modules".
func Peer(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("PETIOLE_PEERS"), "/var/tmp/petiole-peers"), name)
	if _, err := os.Stat(path); err != nil {
		Unavailable(t, "run hack/install-peers: "+err.Error())
	}
	return path
}

// Host is one network namespace. Its methods fail the test, so they are for the test's goroutine.
type Host struct {
	t         *testing.T
	namespace *os.File
}

// NewHost returns another host, which has only loopback.
func (h *Host) NewHost() *Host { return adopt(h.t, unshareNetwork) }

func adopt(t *testing.T, enter func() error) *Host {
	h := &Host{t: t}
	h.must(visit(enter, func() (err error) {
		h.namespace, err = os.Open(threadNetwork)
		return err
	}))
	t.Cleanup(func() { _ = h.namespace.Close() })
	h.IP("link set lo up")
	h.Do(func() error { // IPv6 addresses are then usable at once.
		err := os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return h
}

// visit runs work on a thread that enter has moved. A thread that cannot move back stays locked.
func visit(enter, work func() error) (err error) {
	runtime.LockOSThread()
	home, err := os.Open(threadNetwork)
	if err != nil {
		return err
	}
	defer func() {
		back := enterNetwork(home)
		if back == nil {
			runtime.UnlockOSThread()
		}
		err = errors.Join(err, back, home.Close())
	}()
	if err := enter(); err != nil {
		return err
	}
	return work()
}

// Do calls work inside the host. Sockets and programs that it makes stay there. Goroutines that it
// starts are not inside, so open sockets here, by number and not by name, and serve them afterwards.
func (h *Host) Do(work func() error) {
	h.t.Helper()
	h.must(h.Try(work))
}

// Try is Do for any goroutine: it returns the error.
func (h *Host) Try(work func() error) error {
	return visit(func() error { return enterNetwork(h.namespace) }, work)
}

// IP runs the program ip in the host, as in IP("link set eth0 down").
func (h *Host) IP(args string) string {
	h.t.Helper()
	return h.Output(exec.Command(ipProgram(), strings.Fields(args)...))
}

// Output runs a program in the host to its end, and returns what it printed.
func (h *Host) Output(cmd *exec.Cmd) string {
	h.t.Helper()
	var output []byte
	if err := h.Try(func() (err error) { output, err = cmd.CombinedOutput(); return err }); err != nil {
		h.t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func (h *Host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *Host) await(what string, ready func() bool) {
	h.t.Helper()
	for end := time.Now().Add(patience); !ready(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			h.t.Fatal("timed out waiting for " + what)
		}
	}
}

func ipProgram() string {
	for _, name := range []string{"ip", "/usr/sbin/ip", "/sbin/ip"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}
