//go:build e2e

package sharing

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func move(s *lab.Scenario, host string, address int) {
	s.Run("exec", host, "sh", "-c", fmt.Sprintf("ip addr flush dev eth0 && ip addr add 10.77.0.%d/24 dev eth0 && ip route add default via 10.77.0.1", address))
}

func TestACameraThatMovedKeepsItsHolderWithoutTheStateFileOrItsInstance(t *testing.T) {
	s := cluster.Serial(t)
	s.StartOn("roamer", 103, "camera", s.Build("test/mockcamera")+" -uuid 00000000-0000-4000-8000-0000000000ab")
	s.Configure(s.Namespace, 1, api.DiscoveryHandler{Name: "onvif"})
	s.RunPod("viewer", lab.Requests{"akri.sh/" + s.Namespace: 1})
	first := s.Instances().WaitCount(1)[0]
	move(s, "roamer", 104)
	s.Instances().Wait(first.Name, "to have the new address", func(i *api.Instance) bool {
		return i.Spec.BrokerProperties["ONVIF_DEVICE_IP_ADDRESS"] == "10.77.0.104"
	})

	s.ExpectRestart()
	s.Must(s.SendAgent("SIGSTOP"))
	kill := s.Undo(func() error { return s.SendAgent("SIGKILL") })
	s.TearStateFile()
	s.Instances().Delete(first.Name)
	kill()
	s.Eventually("one Instance that has the holder", func() error {
		instances, err := s.Instances().List()
		if len(instances) != 1 || len(instances[0].Status.Holders) != 1 || instances[0].Status.Holders[0].Pod != s.Namespace+"/viewer" {
			return errors.Join(fmt.Errorf("there are %+v", instances), err)
		}
		return nil
	})
	s.Restart("viewer")()

	// The slot is counted, and comes back.
	s.CreatePod("next", lab.Requests{"akri.sh/" + s.Namespace: 1})
	s.WaitUnschedulable("next", "akri.sh/"+s.Namespace)
	s.DeletePod("viewer")
	s.WaitRunning("next")
}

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

	move(s, "mover", 102)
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
