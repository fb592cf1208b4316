//go:build e2e

package controller

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// crashesWhenTold has a volume, so that the order outlasts the container.
func crashesWhenTold(spec *corev1.PodSpec) {
	running("trap 'exit 0' TERM; until [ -e /state/crash ]; do sleep 1; done; exit 7")(spec)
	spec.Volumes = []corev1.Volume{{Name: "state"}}
	spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "state", MountPath: "/state"}}
}

func (r rig) monitoring(t *testing.T) {
	s := cluster.Parallel(t)
	p := startPrometheus(t, s)
	cameras, stick := s.Namespace, s.Namespace+"-stick"
	r.startCamera(s, 122, 8080)
	r.startCamera(s, 123, 8080)
	s.Configure(cameras, 1, api.DiscoveryHandler{
		Name: "onvif", DiscoveryDetails: "{ipAddresses: {items: [10.77.0.122, 10.77.0.123]}, scanIntervalSeconds: 2, graceSeconds: 5}",
	}, lab.WithBrokers())
	s.Configure(stick, 1, lab.Echo("stick"), lab.WithBrokers(crashesWhenTold))
	waitBrokers(s, cameras, 2)
	broker := waitBrokers(s, stick, 1)[0]
	s.Configurations().Wait(cameras, "to know both", func(c *api.Configuration) bool { return len(c.Status.KnownDevices) == 2 })
	here := fmt.Sprintf("configuration_namespace=%q", s.Namespace)
	p.wait(`petiole_configuration_condition{condition="Ready",status="True",`+here+`}`, 2)
	p.wait(`ALERTS{`+here+`}`, 0)

	firing := func(name string, count int) []sample {
		return p.wait(fmt.Sprintf(`ALERTS{alertname=%q,alertstate="firing",%s}`, name, here), count)
	}
	var lost map[string]string
	timed(t, "from a camera's death and a broker's crash to both alerts", func() {
		s.Run("kill", "camera122", "camera")
		_, _ = s.Exec(broker.Name, "touch /state/crash") // The crash may cut it short. Without one, no alert fires.
		p.wait(fmt.Sprintf(`ALERTS{alertname="PetioleConfigurationNotReady",alertstate="firing",configuration=%q}`, stick), 1)
		lost = firing("PetioleDeviceLost", 1)[0].Metric
	})
	t.Logf("the alert: %v", lost)
	if lost["configuration"] != cameras || lost["address"] != "10.77.0.122" || lost["nodes"] != lab.Node1 {
		t.Errorf("the alert is about %v", lost)
	}
	p.wait(fmt.Sprintf("petiole_device_present{%s,configuration=%q}", here, cameras), 1)
	checkDashboard(t, s, p, map[string]string{"Devices": "2", "Slots in use": "2", "Lost": "1", "Not Ready": "1"})

	s.Run("kubectl", "annotate", "akric", cameras, "-n", s.Namespace, contract.DismissedAnnotation+"="+lost["device"]+"@"+time.Now().Format(time.RFC3339))
	s.Run("kubectl", "delete", "pod", broker.Name, "-n", s.Namespace, "--wait=false")
	firing("PetioleDeviceLost", 0)
	firing("PetioleConfigurationNotReady", 0)
	s.Configurations().Wait(cameras, "to forget the camera", func(c *api.Configuration) bool { return len(c.Status.LostDevices) == 0 })
}

type dashboard struct {
	Templating struct {
		List []struct{ Type, Query string }
	}
	Panels []struct {
		Title           string
		Targets         []struct{ Expr, LegendFormat string }
		Transformations []struct {
			Options struct{ RenameByName map[string]string }
		}
	}
}

// checkDashboard wants data for each query, with the labels that its legend or table shows, and values by a panel's title.
func checkDashboard(t *testing.T, s *lab.Scenario, p *prometheus, values map[string]string) {
	file, err := os.ReadFile(s.Root + "/deploy/chart/dashboard.json")
	s.Must(err)
	var board dashboard
	s.Must(json.Unmarshal(file, &board))
	variables := strings.NewReplacer("$namespace", s.Namespace, "$configuration", ".*", "$__rate_interval", "1m")
	check := func(what, expression, value string, labels []string) {
		s.Eventually(what, func() error {
			samples, err := p.query(variables.Replace(expression))
			if err != nil || len(samples) == 0 || value != "" && samples[0].Value[1].String() != value {
				return fmt.Errorf("%s gives %v, and the error %w", expression, samples, err)
			}
			for _, label := range labels { // A camera need not have a name.
				if label != "Value" && label != "device_name" && !slices.ContainsFunc(samples, func(s sample) bool { return s.Metric[label] != "" }) {
					return fmt.Errorf("%v lack the label %s", samples, label)
				}
			}
			return nil
		})
	}
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query)
			check("a variable", parts[1], "", parts[2:])
		}
	}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			var labels []string
			for _, match := range regexp.MustCompile(`\{\{(\w+)`).FindAllStringSubmatch(target.LegendFormat, -1) {
				labels = append(labels, match[1])
			}
			for _, transformation := range panel.Transformations {
				for column := range transformation.Options.RenameByName {
					labels = append(labels, column)
				}
			}
			check("the panel "+panel.Title, target.Expr, values[panel.Title], labels)
		}
		delete(values, panel.Title)
	}
	if len(values) > 0 {
		t.Errorf("no panel for %v", values)
	}
}

// lostBetweenLeaders unplugs one device while a controller runs, and another while none does.
func lostBetweenLeaders(t *testing.T, controller *lab.Controller) {
	s := cluster.Serial(t)
	first, second, third := s.NewLoop().Plug(), s.NewLoop().Plug(), s.NewLoop().Plug()
	s.Configure(s.Namespace, 1, lab.Udev(first.Rule(), second.Rule(), third.Rule()))
	wait := func(known, lost int) *api.Configuration {
		return s.Configurations().Wait(s.Namespace, fmt.Sprintf("to have %d known and %d lost", known, lost), func(c *api.Configuration) bool {
			return len(c.Status.KnownDevices) == known && len(c.Status.LostDevices) == lost
		})
	}
	wait(3, 0)
	first.Unplug()
	earlier := wait(2, 1).Status.LostDevices[0]
	controller.StopDuring(func() {
		second.Unplug()
		s.Instances().WaitCount(1)
		s.ReplaceAgent()
	})
	if lost := wait(1, 2).Status.LostDevices; lost[1].Name != earlier.Name || !lost[1].LastSeen.Equal(&earlier.LastSeen) {
		t.Errorf("the record %+v has become %+v", earlier, lost)
	}
	s.Configurations().Patch(s.Namespace, fmt.Sprintf(`{"spec":{"discoveryHandler":{"discoveryDetails":%q}}}`, lab.Udev(first.Rule()).DiscoveryDetails))
	s.Instances().WaitCount(0)
	first.Plug()
	if lost := wait(1, 1).Status.LostDevices[0]; lost.Name == earlier.Name {
		t.Errorf("%s is back, and still lost", lost.Name)
	}
}
