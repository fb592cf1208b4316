package kubectl_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
)

func TestExamples(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.Sample(t).Without("coral-after-firmware"))
	for name, want := range map[string]struct {
		nodes []string
		// opens is the main node in the container.
		opens string
	}{
		"zigbee": {[]string{"/dev/ttyUSB5"}, "/dev/zigbee"},
		"coral":  {[]string{"/dev/bus/usb/002/002"}, "/dev/bus/usb/002/002"},
		"webcam": {[]string{"/dev/video0", "/dev/video1", "/dev/snd/controlC1", "/dev/snd/pcmC1D0c", "/dev/media0", "/dev/bus/usb/001/006"}, "/dev/webcam"},
		"gpu":    {[]string{"/dev/dri/renderD128"}, "/dev/dri/renderD128"},
		"tun":    {[]string{"/dev/net/tun"}, "/dev/net/tun"},
		"fuse":   {[]string{"/dev/fuse"}, "/dev/fuse"},
	} {
		t.Run(name, func(t *testing.T) {
			source, err := os.ReadFile(filepath.Join("..", "..", "examples", name+".yaml"))
			if err != nil {
				t.Fatal(err)
			}
			run(t, string(source), "validate", "-f", "-").expect(t, 0, "1 Configuration checked: 0 errors, 0 warnings")
			view := runTry(t, host, string(source), "-o", "json").view(t)
			if d := view.Devices; len(d) != 1 || !slices.Equal(d[0].Devnodes, want.nodes) || d[0].Pod.Devices[0].ContainerPath != want.opens {
				t.Errorf("it finds %+v", d)
			}

			var workload appsv1.Deployment
			_, second, _ := strings.Cut(string(source), "\n---\n")
			if err := yaml.UnmarshalStrict([]byte(second), &workload); err != nil || workload.Kind != "Deployment" {
				t.Fatalf("the second object is no Deployment: %v", err)
			}
			c, pod := view.Configurations[0], workload.Spec.Template.Spec
			container := pod.Containers[0]
			if limit := container.Resources.Limits[corev1.ResourceName(c.Resource)]; limit.Value() != 1 {
				t.Errorf("the workload requests %v, and not %s", container.Resources.Limits, c.Resource)
			}
			if c.Capacity == 1 && workload.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType {
				t.Error("with capacity 1, a rolling update deadlocks")
			}
			// The README's example must also work without CDI, whatever the host's mode.
			if isRoot := *container.SecurityContext.RunAsUser == 0; isRoot != (name == "fuse") || pod.SecurityContext != nil {
				t.Error("the workload runs as the wrong user, or names a group of the host")
			}
			if strings.Contains(container.Image, "/") {
				t.Errorf("the image %s names a registry", container.Image)
			}
		})
	}
}
