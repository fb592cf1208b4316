//go:build e2e

package neighbours

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func waitReady(s *lab.Scenario, status metav1.ConditionStatus, reason api.Reason, words string) {
	s.Configurations().Wait(s.Namespace, fmt.Sprintf("to be Ready=%s for %s, with %q", status, reason, words), func(c *api.Configuration) bool {
		ready := lab.Readiness(c)
		return ready.Status == status && ready.Reason == string(reason) && strings.Contains(ready.Message, words)
	})
}

func oneDeviceTwice(t *testing.T) {
	first := cluster.Parallel(t)
	second, loop := first.InNewNamespace(), first.NewLoop().Plug()
	first.Configure(first.Namespace, 1, lab.Udev(loop.Rule()))
	second.Configure(second.Namespace, 1, api.DiscoveryHandler{Name: "path", DiscoveryDetails: "paths: [" + loop.Path() + "]"})
	second.WaitAllocatable(pooled(second), 1)
	first.RunPod("holder", lab.Requests{pooled(first): 1})
	second.WaitAllocatable(pooled(second), 0)
	second.CreatePod("next", lab.Requests{pooled(second): 1})
	second.WaitUnschedulable("next", pooled(second))
	first.DeletePod("holder")
	second.WaitRunning("next")
	first.WaitAllocatable(pooled(first), 0)
}

func fullQuota(t *testing.T) {
	full := cluster.Parallel(t)
	other := full.InNewNamespace()
	kubectl(full, "create", "quota", "none", "--hard=count/instances.akri.sh=0")
	// The API server goes by a quota's status, which a controller fills in.
	kubectl(full, "wait", "quota/none", "--for=jsonpath={.status.hard}")
	full.Configure(full.Namespace, 1, lab.Echo("only"))
	waitReady(full, metav1.ConditionFalse, api.ReasonInstanceNotWritten, "quota")
	other.Configure(other.Namespace, 1, lab.Echo("only"))
	waitReady(other, metav1.ConditionTrue, api.ReasonDevicesFound, "")
	full.RunPod("user", lab.Requests{pooled(full): 1})
	kubectl(full, "delete", "quota", "none")
	waitReady(full, metav1.ConditionTrue, api.ReasonDevicesFound, "")
}

func initContainers(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 3, lab.Echo("only"))
	deploy(s, 3, func(spec *corev1.PodSpec) {
		spec.InitContainers = []corev1.Container{lab.Container("flash", "true", lab.Requests{pooled(s): 1})}
		spec.Containers[0].Resources = corev1.ResourceRequirements{}
	})
	instance := s.Instances().WaitCount(1)[0].Name
	for _, replicas := range []int{3, 1} {
		kubectl(s, "scale", "deployment/app", fmt.Sprint("--replicas=", replicas))
		waitOnly(s, replicas)
		s.Instances().Wait(instance, fmt.Sprint("to have ", replicas, " slots taken"), func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == replicas })
	}
}

func handEdits(t *testing.T) {
	s := cluster.Parallel(t)
	s.StartOn("camera", 100, "camera", s.Build("test/mockcamera"))
	s.Configure(s.Namespace, 2, api.DiscoveryHandler{Name: "onvif"})
	s.RunPod("holder", lab.Requests{pooled(s): 1})
	instance := s.Instances().WaitCount(1)[0].Name
	for _, patch := range []string{
		`{"spec":{"shared":false}}`, `{"spec":{"shared":null}}`, `{"spec":{"configurationName":"other"}}`,
		`{"status":{"identity":{"serial":"other"}}}`, `{"status":{"identity":null}}`, `{"status":null}`,
	} {
		if _, err := s.Kubectl("patch", "instance", instance, "--type=merge", "-p", patch); err == nil || !strings.Contains(err.Error(), "is invalid") {
			t.Errorf("the edit %s gave %v", patch, err)
		}
	}
	s.Instances().WaitCount(1)
	s.RunPod("second", lab.Requests{pooled(s): 1})
}

func clusterDNS(t *testing.T) {
	s := cluster.Parallel(t)
	server, err := lab.ListenUDP(s.Node, "127.0.0.53:53")
	s.Must(err)
	defer server.Close()
	s.Must(server.SetReadDeadline(time.Now().Add(lab.Patience)))
	s.Configure(s.Namespace, 1, api.DiscoveryHandler{
		Name: "opcua", DiscoveryDetails: "opcuaDiscoveryMethod: {standard: {discoveryUrls: ['opc.tcp://plc.plant.svc:4840']}}",
	})
	query := make([]byte, 512)
	_, _, err = server.ReadFrom(query)
	s.Must(err)
	if !bytes.Contains(query, []byte("\x03plc\x05plant\x03svc")) {
		t.Errorf("the cluster's DNS server was asked %q", query)
	}
}

// The lab has OwnerReferencesPermissionEnforcement on.
func ownerByUpdate(t *testing.T) {
	s := cluster.Parallel(t)
	s.AgentStatuses().Patch(s.Node, `{"metadata":{"ownerReferences":null}}`)
	s.AgentStatuses().Wait(s.Node, "to have its owner again", func(a *api.AgentStatus) bool { return len(a.OwnerReferences) == 1 })
}
