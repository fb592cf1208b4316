//go:build e2e

package lab

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// CheckExpansion runs a broker for a camera whose name refers to a Secret's variable, and one for a renamed device
// file. The kubelet must expand each property once, and no further. camera is the mock's program, and file any
// device file that the agent sees.
func (s *Scenario) CheckExpansion(camera string, address int, file string, changes ...func(*api.ConfigurationSpec)) {
	s.t.Helper()
	uuid := fmt.Sprintf("00000000-0000-4000-8000-%012d", address)
	s.StartOn(fmt.Sprint("camera", address), address, "camera", camera+" -uuid "+uuid+
		" -scopes 'onvif://www.onvif.org/name/$(TOKEN)$$(TOKEN)$ onvif://www.onvif.org/location/(TOKEN)'")
	_, err := s.Kube.CoreV1().Secrets(s.Namespace).Create(s.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "token"}, StringData: map[string]string{"TOKEN": "secret"},
	}, metav1.CreateOptions{})
	s.Must(err)

	cases := []struct {
		name       string
		handler    api.DiscoveryHandler
		text, want string
	}{{
		s.Namespace + "-camera", api.DiscoveryHandler{Name: "onvif", DiscoveryDetails: "uuids: {items: [" + uuid + "]}"},
		"$(ONVIF_DEVICE_IP_ADDRESS) $(ONVIF_DEVICE_NAME)$(ONVIF_DEVICE_LOCATION) $(TOKEN) $$(ONVIF_DEVICE_UUID) $(UNKNOWN)",
		fmt.Sprintf("10.77.0.%d $(TOKEN)$$(TOKEN)$(TOKEN) secret $(ONVIF_DEVICE_UUID) $(UNKNOWN)", address),
	}, {
		s.Namespace + "-file", api.DiscoveryHandler{Name: "path", DiscoveryDetails: "paths: [" + file + "]"}, "$(DEVICE_PATH)", "/dev/renamed",
	}}
	for _, c := range cases {
		s.Configure(c.name, 2, c.handler, append(changes, WithBrokers(printing(c.text)), func(spec *api.ConfigurationSpec) {
			spec.ContainerPath, spec.NodeSelector = "/dev/renamed", map[string]string{corev1.LabelHostname: s.Node}
		})...)
	}
	for _, c := range cases {
		s.Eventually("the broker of "+c.name+" to print its words", func() error {
			pods, err := s.Brokers(c.name, 1)
			if err != nil {
				return err
			}
			for container, lines := range map[string]int{"arguments": 2, "variable": 1} {
				got, err := s.Kubectl("logs", pods[0].Name, "-c", container)
				if err != nil {
					return err
				}
				if strings.TrimSpace(got)+"\n" != strings.Repeat(c.want+"\n", lines) {
					return fmt.Errorf("%s has %q, want %d times %q", container, got, lines, c.want)
				}
			}
			return nil
		})
	}
}

// printing gives the text to one container in its command and args, and to another in a variable.
func printing(text string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		const idle = "; trap 'exit 0' TERM; sleep inf & wait"
		arguments := spec.Containers[0]
		arguments.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "token"}}}}
		variable := *arguments.DeepCopy()
		arguments.Name, arguments.Command, arguments.Args = "arguments", []string{"sh", "-c", `printf '%s\n' "$0" "$1"` + idle, text}, []string{text}
		variable.Name, variable.Command, variable.Args = "variable", []string{"sh", "-c", `printf '%s\n' "$TEXT"` + idle}, nil
		variable.Env = []corev1.EnvVar{{Name: "TEXT", Value: text}}
		spec.Containers = []corev1.Container{arguments, variable}
	}
}
