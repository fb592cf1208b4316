//go:build e2e

package network

import (
	"encoding/xml"
	"log/slog"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/network/wsdiscovery"
	"github.com/petiole/petiole/internal/testkit/cameratest"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/onvif"
)

func serveCameras(t *testing.T, node *netnstest.Host, lan *netnstest.LAN, address string, cameras ...cameratest.Camera) {
	host := node.NewHost()
	lan.Attach(host, "eth0", address)
	var fleet *cameratest.Fleet
	host.Do(func() (err error) { fleet, err = cameratest.Start(cameras...); return err })
	t.Cleanup(fleet.Close)
}

func discoverCameras(t *testing.T, properties map[string][]byte) *handlertest.Run {
	handler, err := onvif.New(onvif.Options{Log: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	return handlertest.StartRequest(t, handler, discovery.Request{Properties: properties})
}

func TestONVIFMockSatisfiesAnIndependentClient(t *testing.T) {
	netnstest.Run(t, func(node *netnstest.Host) {
		lan := node.NewLAN()
		lan.Attach(node, "eth0", "192.0.2.1/24")
		serveCameras(t, node, lan, "192.0.2.10/24",
			cameratest.Camera{UUID: "a", Port: 8001, MAC: "00:00:5e:00:53:01", Username: "viewer", Password: "right", Skew: time.Hour,
				Streams: []string{"rtsp://192.0.2.10/a"}},
			cameratest.Camera{UUID: "d", Port: 8002, MAC: "00:00:5e:00:53:02", Username: "viewer", Password: "right", Digest: "MD5",
				Streams: []string{"rtsp://192.0.2.10/d"}, Media: cameratest.Media2})
		for password, want := range map[string]string{
			"right": "urn:uuid:a http://192.0.2.10:8001/onvif/device_service Petiole 00:00:5e:00:53:01 rtsp://192.0.2.10/a\n" +
				"urn:uuid:d http://192.0.2.10:8002/onvif/device_service Petiole 00:00:5e:00:53:02 rtsp://192.0.2.10/d\n",
			"wrong": "urn:uuid:a refused\nurn:uuid:d refused\n",
		} {
			if got := node.Output(nodeScript(t, "onvif", "onvif.js", "viewer", password)); got != want {
				t.Errorf("with the %s password:\n%swant:\n%s", password, got, want)
			}
		}
	})
}

func TestONVIFDoesNotTakeWsddForACamera(t *testing.T) {
	netnstest.Run(t, func(node *netnstest.Host) {
		lan, computer := node.NewLAN(), node.NewHost()
		lan.Attach(node, "eth0", "192.0.2.1/24")
		lan.Attach(computer, "eth0", "192.0.2.20/24")
		serveCameras(t, node, lan, "192.0.2.10/24", cameratest.Camera{UUID: "camera"})
		wsdd := func(host *netnstest.Host, uuid string) {
			host.Start(exec.Command("python3", netnstest.Peer(t, "wsdd/usr/sbin/wsdd"), "-v", "-i", "eth0", "-U", uuid)).Await("Hello")
		}
		wsdd(node, "00000000-0000-4000-8000-000000000001") // The node's own has the port first.
		run := discoverCameras(t, nil)
		run.Count(1)
		wsdd(computer, "00000000-0000-4000-8000-000000000002")

		// wsdd ignores probes for cameras, which other hosts do not. So its own answer is also played to ours.
		answer := askWsdd(t, "192.0.2.1:0")
		serveCameras(t, node, lan, "192.0.2.21/24", cameratest.Camera{UUID: "player", Rewrite: func(string) string { return answer }})
		second := discoverCameras(t, nil)
		if got := second.First(); !slices.Contains(got.Misses, "192.0.2.21 is not an ONVIF camera") {
			t.Errorf("misses are %q", got.Misses)
		}
		for _, got := range slices.Concat(run.Results(), second.Results()) {
			if len(got.Devices) != 1 || got.Devices[0].Identity.Serial != "camera" || got.Warnings != nil {
				t.Errorf("got %+v", got)
			}
		}
	})
}

func askWsdd(t *testing.T, from string) string {
	conn, err := net.ListenPacket("udp4", from)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	probe := wsdiscovery.Probe("wsdp", xml.Name{Space: "http://schemas.xmlsoap.org/ws/2006/02/devprof", Local: "Device"})
	if _, err := conn.WriteTo(probe, &net.UDPAddr{IP: net.IPv4(239, 255, 255, 250), Port: wsdiscovery.Port}); err != nil {
		t.Fatal(err)
	}
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	buffer := make([]byte, 32<<10)
	size, _, err := conn.ReadFrom(buffer)
	if err != nil || !strings.Contains(string(buffer[:size]), "pub:Computer") {
		t.Fatalf("wsdd answered %q, %v", buffer[:size], err)
	}
	return string(buffer[:size])
}

func TestONVIFFinds500CamerasInOneScan(t *testing.T) {
	netnstest.Run(t, func(node *netnstest.Host) {
		lan := node.NewLAN()
		lan.Attach(node, "eth0", "192.0.2.1/24")
		cameras, err := cameratest.Numbered(cameratest.Camera{UUID: "00000000-0000-4000-8000-000000000001", Username: "viewer", Password: "right"}, 500)
		if err != nil {
			t.Fatal(err)
		}
		serveCameras(t, node, lan, "192.0.2.10/24", cameras...)
		began := time.Now()
		run := discoverCameras(t, map[string][]byte{"username_default": []byte("viewer"), "password_default": []byte("right")})
		if got := run.First(); len(got.Devices) != 500 {
			t.Fatalf("the first scan found %d cameras, with %q and %v", len(got.Devices), got.Warnings, got.Err)
		}
		t.Logf("500 cameras after %s", time.Since(began))
		run.Until("all MAC addresses", func(got discovery.Result) bool {
			return len(got.Devices) == 500 && !slices.ContainsFunc(got.Devices, func(d discovery.Device) bool { return d.Properties["ONVIF_DEVICE_MAC_ADDRESS"] == "" })
		})
		t.Logf("all MAC addresses after %s, in %d results", time.Since(began), len(run.Results()))
	})
}
