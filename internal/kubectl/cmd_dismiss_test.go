package kubectl_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

var zigbeeKey = api.Key{Namespace: "home", Name: "zigbee"}

// lose sets the record as the controller would.
func (z zigbeeCluster) lose(names ...string) {
	apitest.Edit(z.Server, apitest.Configurations, zigbeeKey, func(c *api.Configuration) {
		c.Status.LostDevices = nil
		for _, name := range names {
			c.Status.LostDevices = append(c.Status.LostDevices, api.DeviceRecord{
				Name: name, DisplayName: "Gate\x1b", Address: "10.0.0.7", Nodes: []string{"edge"}, LastSeen: metav1.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC),
			})
		}
	})
}

func (z zigbeeCluster) expectDismissed(want string) {
	z.t.Helper()
	if got := apitest.Get[api.Configuration](z.Server, apitest.Configurations, zigbeeKey).Annotations[contract.DismissedAnnotation]; got != want {
		z.t.Errorf("the annotation is %q, want %q", got, want)
	}
}

func TestLostDevicesShowUntilTheyAreDismissed(t *testing.T) {
	z := newZigbeeCluster(t)
	z.run("why").expect(t, 0, "Nothing is wrong in namespace home, among 1 Configuration and 0 workloads")
	z.lose("gate", "hall")
	z.start("devices").ends(0, "PODS NAME ADDRESS LAST SEEN", `gate akri.sh/zigbee edge Lost 0/0 <none> Gate\x1b 10.0.0.7 `, "Healthy 0/1 <none> <none> <none> now")
	z.start("devices -o json").ends(0, `"lost": [ { "namespace": "home", "configuration": "zigbee", "name": "gate", "displayName": "Gate\u001b", `+
		`"address": "10.0.0.7", "nodes": [ "edge" ], "lastSeen": "2020-01-02T03:04:05Z" }`)
	z.start("why").ends(1, "Configuration home/zigbee: DeviceLost", "1 problem in namespace home")
	z.start("why -o yaml").ends(1, "problems: - kind: Configuration")
	z.start("why no edge -o wide").ends(1, "Node edge: DeviceLost", "home hall akri.sh/zigbee edge Lost")
	z.run("wait zigbee").expect(t, 0, "Ready")
	if o := z.run("devices --node far"); strings.Contains(o.stdout, "gate") {
		t.Errorf("it was never on that node: %+v", o)
	}

	z.run("dismiss gate zigbee-a9edf2").expect(t, 1, `"zigbee-a9edf2" is neither a lost device`)
	z.run("dismiss").expect(t, 1, "--all")
	z.expectDismissed("")
	z.run("dismiss gate").expect(t, 0, "gate dismissed")
	z.run("why configuration/zigbee").expect(t, 1, "lost 1 device: hall")
	z.run("dismiss akric/zigbee").expect(t, 0, "hall dismissed")
	z.expectDismissed("gate@2020-01-02T03:04:05Z,hall@2020-01-02T03:04:05Z")
	z.run("why configuration/zigbee").expect(t, 0, "Nothing is wrong")
	z.run("dismiss --all").expect(t, 0, "no lost device")

	z.lose("yard")
	z.run("dismiss --all").expect(t, 0, "yard dismissed")
	z.expectDismissed("yard@2020-01-02T03:04:05Z")
	z.lose("roof")
	z.Fail(apitest.Match{Verb: "patch"}, http.StatusForbidden)
	z.run("dismiss roof").expect(t, 1, "cannot annotate Configuration home/zigbee")
}

func TestAWatchGainsColumnsForACamera(t *testing.T) {
	z := newZigbeeCluster(t)
	term := z.start("devices -w")
	term.shows("SLOTS PODS zigbee-a9edf2")
	z.editDevice(func(i *api.Instance) {
		i.Spec.BrokerProperties = map[string]string{"ONVIF_DEVICE_NAME": "Front door", "ONVIF_DEVICE_IP_ADDRESS": "10.0.0.8"}
	})
	term.shows("PODS NAME ADDRESS zigbee-a9edf2 akri.sh/zigbee edge Healthy 0/1 <none> Front door 10.0.0.8")
	term.stop()
	term.ends(0)
}
