//go:build e2e

package controller

import (
	"bufio"
	"debug/elf"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/test/lab"
)

// mediaMTXImage gives the program the name of its makers' image.
func mediaMTXImage(t *testing.T, s *lab.Scenario, program string) {
	file, err := elf.Open(program)
	s.Must(err)
	defer file.Close()
	files := map[string]string{"mediamtx": program}
	if section := file.Section(".interp"); section != nil {
		name, err := section.Data()
		s.Must(err)
		loader := strings.TrimRight(string(name), "\x00")
		files[loader] = loader
	}
	root := t.TempDir()
	s.Must(os.Chmod(root, 0o755))
	for at, from := range files {
		data, err := os.ReadFile(from)
		s.Must(err)
		s.Must(os.MkdirAll(filepath.Dir(filepath.Join(root, at)), 0o755))
		s.Must(os.WriteFile(filepath.Join(root, at), data, 0o755))
	}
	s.Run("image", "bluenviron/mediamtx:1.17.1", root, `["/mediamtx"]`)
}

// describeStream returns an RTSP server's answer, as a pod's neighbour on its node gets it.
func describeStream(s *lab.Scenario, pod *corev1.Pod) (string, error) {
	address := net.JoinHostPort(pod.Status.PodIP, "8554")
	conn, err := lab.Dialer(pod.Spec.NodeName)(s.Context(), "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	fmt.Fprintf(conn, "DESCRIBE rtsp://%s/camera RTSP/1.0\r\nCSeq: 1\r\n\r\n", address)
	reader := textproto.NewReader(bufio.NewReader(conn))
	status, _ := reader.ReadLine()
	header, err := reader.ReadMIMEHeader()
	if err != nil {
		return "", err
	}
	length, _ := strconv.ParseInt(header.Get("Content-Length"), 10, 64)
	body, err := io.ReadAll(io.LimitReader(reader.R, length))
	return status + "\n" + string(body), err
}

// Each camera's video comes from a second MediaMTX, which takes only that camera's login.
func (r rig) cameraExample(t *testing.T) {
	program := netnstest.Peer(t, "mediamtx/bin/mediamtx")
	mediaMTXImage(t, cluster.Owning(t, lab.Node1), program) // Now, before another test powers a node off.
	s := cluster.Parallel(t)
	cameras := map[string]struct {
		address                         int
		uuid, username, password, codec string
	}{
		"Gate": {140, "3fa1fe68-b915-4053-a3e1-ac15a21f5f91", "gate", "change-me-too", "H264"},
		"Hall": {141, "00000000-0000-4000-8000-000000000141", "viewer", "change-me", "H265"},
	}
	for name, c := range cameras {
		host, login, settings := fmt.Sprint("camera", c.address), c.username+":"+c.password, filepath.Join(t.TempDir(), "mediamtx.yml")
		s.Must(os.WriteFile(settings, fmt.Appendf(nil, `
rtspAddress: :554
authInternalUsers: [{user: %s, pass: %s, permissions: [{action: read}]}]
paths:
  main: {alwaysAvailable: true, alwaysAvailableTracks: [{codec: %s}]}`, c.username, c.password, c.codec), 0o600))
		s.StartOn(host, c.address, "video", program+" "+settings)
		s.StartOn(host, c.address, "camera", fmt.Sprintf("%s -uuid %s -login %s -scopes onvif://www.onvif.org/name/%s -stream rtsp://%[3]s@10.77.0.%[5]d:554/main",
			r.camera, c.uuid, login, name, c.address))
	}
	example, err := os.ReadFile(filepath.Join(s.Root, "examples", "cameras.yaml"))
	s.Must(err)
	copied := filepath.Join(t.TempDir(), "cameras.yaml")
	// Other tests take the other nodes down.
	forLab := strings.NewReplacer("192.0.2.0/24", "10.77.0.140/31", "  capacity: 1\n", "  capacity: 1\n  nodeSelector: {kubernetes.io/hostname: node1}\n")
	s.Must(os.WriteFile(copied, []byte(forLab.Replace(string(example))), 0o600))
	s.Run("kubectl", "label", "--overwrite", "namespace", s.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	s.Run("kubectl", "-n", s.Namespace, "apply", "-f", copied)

	for _, pod := range waitBrokers(s, "cameras", 2, on(lab.Node1)) {
		device, err := s.Instances().Get(pod.Labels["akri.sh/instance"])
		s.Must(err)
		camera, found := cameras[device.Spec.BrokerProperties["ONVIF_DEVICE_NAME"]]
		if !found {
			t.Fatalf("%s has the properties %v", device.Name, device.Spec.BrokerProperties)
		}
		s.Eventually("the camera's video at "+pod.Name, func() error {
			answer, err := describeStream(s, pod)
			if err == nil && !strings.Contains(answer, camera.codec+"/90000") {
				err = fmt.Errorf("it answers %s", answer)
			}
			return err
		})
	}
	waitServices(s, "akri.sh/instance", 2)
	if shown := s.Run("kubectl", "-n", s.Namespace, "get", "pods,akric,akrii,events,agentstatuses", "-o", "yaml"); strings.Contains(shown, "change-me") {
		t.Errorf("a password shows in\n%s", shown)
	}
}
