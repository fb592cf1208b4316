package kubectl_test

import (
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

func TestDevicesShowsHowToClaim(t *testing.T) {
	z := newZigbeeCluster(t)
	apitest.Edit(z.Server, apitest.Configurations, api.Key{Namespace: "home", Name: "zigbee"}, func(c *api.Configuration) {
		c.Spec.Allocation = api.AllocationDRA
	})
	z.editDevice(func(i *api.Instance) {
		clustertest.Hold(i, "home/app")
		i.Status.Holders[0].ResourceClaim = api.ResourceClaimReference{Namespace: "home", Name: "mine", UID: "u"}
		i.Status.Attributes = map[string]string{"serial": "0001", "model": "Stick, large"}
	})
	z.start("devices -o wide").ends(0, "zigbee-a9edf2 template/zigbee edge Healthy 1/1 app <none>", "model=Stick, large,serial=0001",
		"resourceClaimTemplateName: zigbee")
	z.start("devices -o json").ends(0, `"resources": []`, `"deviceClass": "zigbee.home.akri.sh"`, `"resourceClaimTemplate": "zigbee"`,
		`"resourceClaim": "home/mine"`, `"serial": "0001"`, `"instance": "zigbee-a9edf2"`)
}

func TestTryShowsHowToClaim(t *testing.T) {
	host, source := newHost(t, "conbee2"), configuration("stick", conbee, "containerPath: /dev/zigbee", "allocation: DRA")
	o := runTry(t, host, source)
	o.expect(t, 0, "resourceClaimTemplateName: stick", "DeviceClass stick.default.akri.sh", "/dev/zigbee (rwm) from /dev/", "UDEV_DEVNODE=/dev/zigbee")
	if strings.Contains(o.stdout, "without CDI") {
		t.Error(o.stdout)
	}
	runTry(t, host, source, "-o", "json").expect(t, 0, `"instance": "stick-`, `"resources": []`)
}
