//go:build e2e

package controller

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// reportWithin is the promise. It is counted from the Configuration's creation, which comes before the cause.
const reportWithin = 5 * time.Second

type change = func(*api.ConfigurationSpec)

// cause is one way for a broker not to run.
type cause struct {
	name, reason, words string
	// arrange returns the brokers to ask for, and what takes the cause away.
	arrange func(*lab.Scenario) (brokers change, fix func())
}

func causes() []cause {
	return []cause{
		{"AQuotaBlocksAPod", "BrokerRefused", "exceeded quota", quota(lab.WithBrokers())},
		{"AQuotaBlocksAJob", "BrokerRefused", "exceeded quota", quota(withJobs())},
		{"PodSecurity", "BrokerRefused", "violates PodSecurity", func(s *lab.Scenario) (change, func()) {
			const level = "pod-security.kubernetes.io/enforce"
			s.Run("kubectl", "label", "namespace", s.Namespace, level+"=restricted")
			return lab.WithBrokers(), func() { s.Run("kubectl", "label", "namespace", s.Namespace, level+"-") }
		}},
		{"AWrongType", "BrokerSpecInvalid", "hostAliases", inTheSpec(func(spec *api.ConfigurationSpec) {
			lab.WithBrokers()(spec)
			pod := spec.BrokerSpec.BrokerPodSpec
			pod.Raw = append([]byte(`{"hostAliases":{"ip":"10.0.0.1"},`), pod.Raw[1:]...)
		})},
		{"Unschedulable", "BrokerUnschedulable", "affinity", inTheSpec(lab.WithBrokers(notOn(lab.Node1)))},
		{"AMissingImage", "BrokerImagePull", "/missing:1", func(s *lab.Scenario) (change, func()) {
			registry, err := lab.Listen(s.Node, "127.0.0.1:0")
			s.Must(err)
			server := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Second}
			go server.Serve(registry) //nolint:errcheck // It ends with Close.
			s.Cleanup(server.Close)
			return inTheSpec(lab.WithBrokers(func(spec *corev1.PodSpec) { spec.Containers[0].Image = registry.Addr().String() + "/missing:1" }))(s)
		}},
		{"ACrashLoop", "BrokerCrashing", "exited with code 7", inTheSpec(lab.WithBrokers(running("exit 7")))},
		{"TheKubeletRefuses", "BrokerFailed", "SysctlForbidden", inTheSpec(lab.WithBrokers(func(spec *corev1.PodSpec) {
			spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.core.somaxconn", Value: "1024"}}}
		}))},
	}
}

func quota(brokers change) func(*lab.Scenario) (change, func()) {
	return func(s *lab.Scenario) (change, func()) {
		quotas := s.Kube.CoreV1().ResourceQuotas(s.Namespace)
		_, err := quotas.Create(s.Context(), &corev1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Name: "none"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}},
		}, metav1.CreateOptions{})
		s.Must(err)
		s.Eventually("the quota to count", func() error {
			if quota, err := quotas.Get(s.Context(), "none", metav1.GetOptions{}); err != nil || len(quota.Status.Used) == 0 {
				return errors.Join(errors.New("it has no status"), err)
			}
			return nil
		})
		return brokers, func() { s.Must(quotas.Delete(s.Context(), "none", metav1.DeleteOptions{})) }
	}
}

// inTheSpec is for a cause that an edit fixes.
func inTheSpec(brokers change) func(*lab.Scenario) (change, func()) {
	return func(s *lab.Scenario) (change, func()) {
		return brokers, func() {
			_, err := s.Kubectl("patch", "akric", s.Namespace, "--type=json", "--patch",
				fmt.Sprintf(`[{"op":"replace","path":"/spec/brokerSpec/brokerPodSpec","value":%s}]`, lab.Raw(lab.BrokerPod()).Raw))
			s.Must(err)
		}
	}
}

func (c cause) test(t *testing.T) {
	start := cluster.Parallel
	if lab.Full() { // A deadline means nothing while dozens of pods start on the same cores.
		start = cluster.Serial
	}
	s := start(t)
	brokers, fix := c.arrange(s)
	s.Configure(s.Namespace, 1, lab.Echo("only"), brokers)
	took := timed(t, "condition and Event", func() {
		waitReady(s, s.Namespace, metav1.ConditionFalse, c.reason, c.words)
		s.WaitEvent(corev1.EventTypeWarning, s.Namespace, c.words)
	})
	if lab.Full() && took > reportWithin {
		t.Errorf("the cause took %s to show, want at most %s", took, reportWithin)
	}
	fix()
	timed(t, "Ready again", func() { waitWorking(s, s.Namespace) })
	waitBrokers(s, s.Namespace, 1)
	s.WaitEvent(corev1.EventTypeNormal, s.Namespace, "work again")
}
