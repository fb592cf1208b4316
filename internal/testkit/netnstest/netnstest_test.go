package netnstest_test

import (
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/netnstest"
)

func TestHostsMeetOnlyOnTheirLAN(t *testing.T) {
	netnstest.Run(t, func(self *netnstest.Host) {
		if routes := self.IP("route"); routes != "" {
			t.Fatalf("a new host has routes: %s", routes)
		}
		peer, lan := self.NewHost(), self.NewLAN()
		lan.Attach(self, "eth0", "192.0.2.1/24")
		port := lan.Attach(peer, "eth0", "192.0.2.2/24")
		var listener net.Listener
		peer.Do(func() (err error) { listener, err = net.Listen("tcp", ":80"); return err })
		defer listener.Close()
		self.Cover("/etc/hosts", "192.0.2.2 peer\n")
		reaches := func(address string, wait time.Duration) bool {
			conn, err := net.DialTimeout("tcp", address, wait)
			return err == nil && conn.Close() == nil
		}
		if !reaches("peer:80", 5*time.Second) || reaches("127.0.0.1:80", time.Second) {
			t.Error("the listener is not in the peer alone")
		}
		port.Cut()
		if reaches("peer:80", 100*time.Millisecond) {
			t.Error("a cut port carries packets")
		}
		port.Mend()
		if !reaches("peer:80", 5*time.Second) {
			t.Error("a mended port carries nothing")
		}
		peer.Start(exec.Command("cat", "/proc/net/tcp", "/proc/net/tcp6")).Await(":0050 ")
	})
}
