//go:build e2e

package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func (s scene) edit(spec api.ConfigurationSpec) {
	s.t.Helper()
	if spec.DiscoveryHandler.Name == "" {
		spec.DiscoveryHandler = lab.Echo("stick")
	}
	body, err := json.Marshal(spec)
	s.Must(err)
	s.Configurations().Patch(s.Namespace, fmt.Sprintf(`{"spec":%s}`, body))
}

// failsEarly runs wait, which must end for a cause and not for its timeout.
func (s scene) failsEarly(words ...string) {
	s.t.Helper()
	p := s.start("wait", s.config(), "--timeout=80s")
	p.ends(1, words...)
	if strings.Contains(p.String(), "timed out") {
		s.t.Error("wait ran into its timeout")
	}
}

// Each wait follows its edit at once, while all that the cluster says is about the spec before.
func waitWithoutController(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.start("wait", s.config()).ends(0, "1 device on node1")
	s.edit(api.ConfigurationSpec{DiscoveryHandler: lab.Udev(`KERNEL="tty"`)})
	s.failsEarly("InvalidConfiguration", "== was meant")
	s.edit(api.ConfigurationSpec{DiscoveryHandler: lab.Echo("stick", "another")})
	s.start("wait", s.config(), "--devices=2").ends(0, "2 devices on node1")
}

func brokersWithoutController(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"), lab.WithBrokers())
	s.failsEarly("ControllerAbsent")
}

func failingBroker(s scene) {
	// It takes a moment to be ready, as a real one does, or wait might see it run before it exits.
	s.Configure(s.Namespace, 1, lab.Echo("stick"), lab.WithBrokers(func(spec *corev1.PodSpec) {
		spec.Containers[0].Command[2] = "exit 7"
		spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"false"}}}}
	}))
	s.failsEarly("BrokerCrashing", "exited with code 7")
	s.why(s.config(), diagnose.Failed, "BrokerCrashing", "exited with code 7", "kubectl logs "+s.Namespace+"-")
	var fixed api.ConfigurationSpec
	lab.WithBrokers()(&fixed)
	s.edit(fixed)
	s.start("wait", s.config()).ends(0, "Its brokers are starting")
	_, err := s.Brokers(s.Namespace, 1)
	s.Must(err)
}

// Neither the error from before the RoleBinding, nor the broker of a camera that has just come back, is a failure.
func causesThatPass(s scene) {
	const uuid = "00000000-0000-4000-8000-000000000152"
	camera := s.Build("test/mockcamera") + " -uuid " + uuid
	s.StartOn("returning", 152, "camera", camera)
	s.kubectl("create", "secret", "generic", "logins", "--from-literal=camera=correct-horse")
	s.Configure(s.Namespace, 1, api.DiscoveryHandler{
		Name: "onvif", DiscoveryDetails: "uuids: {action: Include, items: [" + uuid + "]}",
		DiscoveryProperties: []api.DiscoveryProperty{
			{Name: "username_default", Value: new("viewer")},
			{Name: "password_default", ValueFrom: &api.PropertySource{SecretKeyRef: &api.KeyRef{Name: "logins", Key: "camera"}}},
		},
	}, lab.WithBrokers(), func(spec *api.ConfigurationSpec) { spec.NodeSelector = nil })
	_, advice, _ := strings.Cut(s.WaitEvent("Warning", s.Namespace, "no right to get Secret").Message, "grant it with: ")
	s.Run(strings.Fields(advice)...)
	s.start("wait", s.config()).ends(0)

	s.Run("stop", "returning", "camera")
	s.Instances().WaitCount(0)
	s.Run("start", "returning", "camera")
	s.start("wait", s.config()).ends(0)
}
