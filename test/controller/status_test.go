//go:build e2e

package controller

import (
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func status(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure("invalid", 1, lab.Udev(`KERNEL="typo"`))
	s.Configure("no-handler", 1, api.DiscoveryHandler{Name: "absent"})
	s.Configure("unplugged", 1, lab.Udev(`KERNEL=="absent"`))
	s.Configure(s.Namespace, 3, lab.Echo("a", "b"))
	_, err := s.Kubectl("wait", "--for=condition=Ready", "--timeout=90s", "akric/"+s.Namespace, "akric/unplugged")
	s.Must(err)
	waitReady(s, "invalid", metav1.ConditionFalse, "InvalidConfiguration", "udevRules[0]")
	waitReady(s, "no-handler", metav1.ConditionFalse, "NoHandler", "absent")
	waitReady(s, "unplugged", metav1.ConditionTrue, "NothingMatched")

	holder := s.RunPod("holder", lab.Requests{"akri.sh/" + s.Namespace: 1})
	s.Configurations().Wait(s.Namespace, "to count the holder", func(c *api.Configuration) bool { return c.Status.SlotsUsed == 1 })
	table, err := s.Kubectl("get", "akric", s.Namespace)
	s.Must(err)
	want := fmt.Sprintf("NAME CAPACITY RESOURCE READY REASON DEVICES NODES USED FREE AGE %s 3 akri.sh/%[1]s True DevicesFound 2 1 1 5 ", s.Namespace)
	if !strings.HasPrefix(strings.Join(strings.Fields(table), " "), want) {
		t.Errorf("kubectl shows\n%s\nwant %s", table, want)
	}

	s.Configurations().Patch(s.Namespace, `{"spec":{"minDevices":3}}`)
	waitReady(s, s.Namespace, metav1.ConditionFalse, "TooFewDevices", "2 devices")
	s.Configurations().Patch(s.Namespace, `{"spec":{"discoveryHandler":{"discoveryDetails":"descriptions: [a, b, c]"}}}`)
	waitWorking(s, s.Namespace)

	s.Configurations().Patch(s.Namespace, `{"spec":{"discoveryHandler":{"discoveryDetails":"descriptions: ["}}}`)
	if rejected := waitReady(s, s.Namespace, metav1.ConditionFalse, "InvalidConfiguration"); rejected.Status.Devices != 3 {
		t.Errorf("the last valid spec should go on serving: %+v", rejected.Status)
	}
	s.Undisturbed(holder)
}

func failingDiscovery(t *testing.T) {
	s := cluster.Owning(t, lab.Node3)
	s.Configure(s.Namespace, 1, lab.Echo("only"), among(s, lab.Node1, lab.Node3))
	waitWorking(s, s.Namespace)
	file := availabilityFile(s)
	s.Must(os.Mkdir(file, 0o700)) // So it cannot be read.
	waitReady(s, s.Namespace, metav1.ConditionFalse, "DiscoveryFailed", "on 1 of 2 nodes (node3)")
	s.Must(os.Remove(file))
	waitWorking(s, s.Namespace)
}
