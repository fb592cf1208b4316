//go:build e2e

package chart

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// tryPod passes a pod through admission, and creates nothing.
func tryPod(s *lab.Scenario, spec corev1.PodSpec) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "try"}, Spec: spec}
	_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(s.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

func plainPod(requests lab.Requests) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{lab.Container("main", "true", requests)}}
}

func wantRefusal(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a refusal with %q", err, words)
	}
}

func (s *story) checkRestricted(t *testing.T) {
	wantRefusal(t, tryPod(s.Scenario, plainPod(nil)), `violates PodSecurity "restricted`)

	var brokers []*corev1.Pod
	s.Eventually("the broker", func() (err error) { brokers, err = s.Brokers("akri-udev", 1); return err })
	if user, err := s.Exec(brokers[0].Name, "test -b "+s.loop.Path()+" && id -u"); user != "65534" {
		t.Errorf("want a broker that is not root and has the device: %q, %v", user, err)
	}
	s.Run("kubectl", "--namespace", s.Namespace, "wait", "--for=condition=Complete", "--timeout=90s", "jobs", "--all")

	// The other handlers' brokers, with volumes and the rest.
	text, err := template(t, read(t, "testdata/configurations.yaml"), "--namespace", s.Namespace,
		"--show-only", "templates/configurations.yaml", "--show-only", "templates/custom-discovery.yaml")
	s.Must(err)
	s.Run("kubectl", "create", "--dry-run=server", "-f", write(t, t.TempDir(), "all.yaml", strings.ReplaceAll(text, "name: akri-", "name: other-")))
	for key, object := range parse(t, strings.ReplaceAll(text, "{{PLACEHOLDER}}", "akri.sh/device")) {
		if object.GetKind() != api.KindConfiguration {
			continue
		}
		if err := tryPod(s.Scenario, brokerOf(t, decode[api.Configuration](t, asYAML(t, object)).Spec).Template.Spec); err != nil {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func (s *story) checkPolicies(t *testing.T) {
	pod := s.pod(lab.AgentName)
	token, err := s.Kube.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(s.Context(), lab.AgentName, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}, metav1.CreateOptions{})
	s.Must(err)
	config := rest.CopyConfig(s.Config)
	config.BearerToken = token.Status.Token
	asAgent, err := kubernetes.NewForConfig(config)
	s.Must(err)
	offer := func(node, resource string) error {
		_, err := asAgent.CoreV1().Nodes().Patch(s.Context(), node, types.MergePatchType, fmt.Appendf(nil, `{"status":{"capacity":{%q:"1"}}}`, resource),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "status")
		return err
	}
	s.Must(offer(lab.Node1, "example.com/x"))
	wantRefusal(t, offer(lab.Node1, "squat.ai/x"), "the allowed domains")
	wantRefusal(t, offer(lab.Node2, "example.com/x"), "only its own Node")

	waitReason(s.user, "own", api.ReasonDevicesFound)
	wantRefusal(t, tryPod(inNamespace(s.Scenario, "default"), plainPod(lab.Requests{ownResource: 1})), "allowedNamespaces does not list default")
}

func (s *story) checkMonitoring(t *testing.T) {
	missing := s.user.Configure("missing", 1, api.DiscoveryHandler{Name: "nobody"})
	for want, configuration := range map[string]*api.Configuration{
		"Progressing Waiting":  missing,
		"Degraded NoHandler: ": waitReason(s.user, "missing", api.ReasonNoHandler),
		"Healthy DevicesFound": waitReason(s.user, "own", api.ReasonDevicesFound),
	} {
		if got := argoHealth(t, configuration); !strings.HasPrefix(got, want) {
			t.Errorf("Argo CD would say %q, want %q", got, want)
		}
	}

	// The alerts' own tests make their series up, so see that each is served on the port that the PodMonitors name.
	for _, group := range decode[struct {
		Groups []struct {
			Name  string
			Rules []struct {
				Alert, Expr, For    string
				Labels, Annotations map[string]string
			}
		}
	}](t, read(t, chart+"/alerts.yaml")).Groups {
		served := s.scrape(s.pod(group.Name))
		for _, rule := range group.Rules {
			for _, metric := range regexp.MustCompile(`petiole_\w+`).FindAllString(rule.Expr, -1) {
				// These exist only after a panic or a loss. test/controller causes the latter.
				afterAFault := metric == "petiole_panics_total" || metric == "petiole_lost_device_last_seen_timestamp_seconds"
				if !strings.Contains(served, "# TYPE "+metric+" ") && !afterAFault {
					t.Errorf("%s uses %s, which %s does not serve", rule.Alert, metric, group.Name)
				}
			}
		}
	}
}

func (s *story) scrape(pod *corev1.Pod) string {
	port := pod.Spec.Containers[0].Ports[0]
	if port.Name != "metrics" {
		s.Must(fmt.Errorf("%s has the port %s", pod.Name, port.Name))
	}
	client := http.Client{Timeout: lab.Patience, Transport: &http.Transport{DialContext: lab.Dialer(pod.Spec.NodeName), DisableKeepAlives: true}}
	response, err := client.Get(fmt.Sprintf("http://%s:%d/metrics", pod.Status.PodIP, port.ContainerPort))
	s.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.Must(err)
	return string(body)
}
