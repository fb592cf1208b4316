//go:build e2e

package sharing

import (
	"strings"
	"testing"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestARestartedContainerFollowsACamerasAddress(t *testing.T) {
	s := cluster.Serial(t)
	s.StartOn("mover", 101, "camera", s.Build("test/mockcamera")+" -uuid 00000000-0000-4000-8000-0000000000aa")
	s.Configure(s.Namespace, 1, api.DiscoveryHandler{Name: "onvif"})
	s.RunPod("viewer", lab.Requests{"akri.sh/" + s.Namespace: 1})
	instance := s.Instances().WaitCount(1)[0].Name
	waitOutdated := func(outdated bool) {
		s.Instances().Wait(instance, "to say whether its holder is outdated", func(i *api.Instance) bool {
			return len(i.Status.Holders) == 1 && i.Status.Holders[0].Outdated == outdated
		})
	}
	const url = "echo $ONVIF_DEVICE_SERVICE_URL"
	s.Expect("viewer", url, "http://10.77.0.101:8080/onvif/device_service")

	s.Run("exec", "mover", "sh", "-c", "ip addr flush dev eth0 && ip addr add 10.77.0.102/24 dev eth0 && ip route add default via 10.77.0.1")
	waitOutdated(true)
	s.Restart("viewer")()
	if !s.HasCDI() {
		s.Expect("viewer", url, "http://10.77.0.101:8080/onvif/device_service")
		waitOutdated(true)
		return
	}
	s.Expect("viewer", url, "http://10.77.0.102:8080/onvif/device_service")
	waitOutdated(false)
	if reply, err := s.Exec("viewer", askTheTime); !strings.Contains(reply, "UTCDateTime") {
		t.Errorf("the pod cannot reach the camera: %q, %v", reply, err)
	}
}
