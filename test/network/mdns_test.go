//go:build e2e && linux

package network

import (
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/mdns"
)

const avahiServices = `<service-group><name>Café Printer v1.2</name>
<service><type>_ipp._tcp</type><subtype>_color._sub._ipp._tcp</subtype><port>631</port><txt-record>ty=Laser 9</txt-record></service>
<service><type>_ssh._tcp</type><port>22</port></service></service-group>`

// startAvahi gives this test's own mount namespace the /etc and /run that avahi-daemon insists on.
func startAvahi(t *testing.T, host *netnstest.Host) *exec.Cmd {
	root, etc := netnstest.Peer(t, "avahi"), t.TempDir()
	if err := os.MkdirAll(etc+"/avahi/services", 0o755); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"passwd":                         "avahi:x:0:0::/:/bin/false\n",
		"group":                          "avahi:x:0:\n",
		"avahi/avahi-daemon.conf":        "[server]\nhost-name=printer\nenable-dbus=no\n[publish]\npublish-workstation=no\n",
		"avahi/services/printer.service": avahiServices,
	} {
		if err := os.WriteFile(filepath.Join(etc, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for target, source := range map[string]string{"/etc": etc, "/run": t.TempDir()} {
		if err := syscall.Mount(source, target, "", syscall.MS_BIND, ""); err != nil {
			t.Fatal(err)
		}
	}
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-*")
	more, _ := filepath.Glob(root + "/lib/*-linux-*")
	cmd := exec.Command(root+"/usr/sbin/avahi-daemon", "--no-drop-root", "--no-chroot", "--no-rlimits")
	cmd.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(append(libraries, more...), ":")}
	host.Start(cmd).Await("successfully established")
	return cmd
}

func browse(t *testing.T, details string) *handlertest.Run {
	handler, err := mdns.New(mdns.Options{Log: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	return handlertest.Start(t, handler, details)
}

func serviceAt(addresses string) func(discovery.Result) bool {
	return func(got discovery.Result) bool {
		return len(got.Devices) == 1 && got.Devices[0].Properties["MDNS_IP_ADDRESSES"] == addresses
	}
}

func TestMDNSFollowsAvahi(t *testing.T) {
	netnstest.Run(t, func(node *netnstest.Host) {
		lan, printer := node.NewLAN(), node.NewHost()
		lan.Attach(node, "eth0", "192.0.2.1/24")
		lan.Attach(printer, "eth0", "192.0.2.10/24", "2001:db8::10/64")
		run := browse(t, "serviceTypes: _ipp._tcp")
		run.Count(0)
		avahi := startAvahi(t, printer)
		device := run.Until("the announcement", serviceAt("192.0.2.10,2001:db8::10")).Devices[0]
		want := map[string]string{
			"MDNS_NAME": "Café Printer v1.2", "MDNS_SERVICE_TYPE": "_ipp._tcp", "MDNS_HOST": "printer.local", "MDNS_PORT": "631",
			"MDNS_IP_ADDRESS": "192.0.2.10", "MDNS_IP_ADDRESSES": "192.0.2.10,2001:db8::10", "MDNS_TXT_TY": "Laser 9",
		}
		if !maps.Equal(device.Properties, want) || device.Identity.Serial != `Café Printer v1\.2._ipp._tcp.local` {
			t.Errorf("got %+v", device)
		}
		if got := browse(t, "serviceTypes: _color._sub._ipp._tcp").First(); len(got.Devices) != 1 || !maps.Equal(got.Devices[0].Properties, want) {
			t.Errorf("a later browser, by subtype, got %+v", got)
		}

		printer.IP("address add 198.51.100.10/24 dev eth0")
		printer.IP("address delete 192.0.2.10/24 dev eth0")
		node.IP("address add 198.51.100.1/24 dev eth0")
		if moved := run.Until("the new address", serviceAt("198.51.100.10,2001:db8::10")).Devices[0]; moved.Identity != device.Identity {
			t.Errorf("the identity became %+v", moved.Identity)
		}
		if err := avahi.Process.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		run.Count(0)
	})
}

func TestMDNSBesideTheNodesOwnAvahiOnIPv6(t *testing.T) {
	netnstest.Run(t, func(node *netnstest.Host) {
		node.NewLAN().Attach(node, "eth0", "2001:db8::1/64")
		startAvahi(t, node)
		if got := browse(t, "serviceTypes: _ssh._tcp").First(); !serviceAt("2001:db8::1")(got) || got.Warnings != nil {
			t.Errorf("got %+v", got)
		}
	})
}
