//go:build e2e

package chaos

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// brokers is the controller's share of the world. It has its own namespace, where the churn deletes no pod.
type brokers struct {
	s        *lab.Scenario
	revision int
}

func newBrokers(s *lab.Scenario) *brokers {
	b := &brokers{s: s.InNewNamespace()}
	b.s.Configure(b.s.Namespace, 1, lab.Echo("brokered"), lab.WithBrokers(), lab.WithServices, func(spec *api.ConfigurationSpec) {
		spec.NodeSelector, spec.BrokerSpec.Labels = nil, map[string]string{"revision": "0"}
	})
	return b
}

// change starts a rollout of each node's broker.
func (b *brokers) change() {
	b.revision++
	b.s.Configurations().Patch(b.s.Namespace, fmt.Sprintf(`{"spec":{"brokerSpec":{"labels":{"revision":"%d"}}}}`, b.revision))
}

// converged wants exactly the present revision's pods and Services, and a status that says so.
func (b *brokers) converged() error {
	s := b.s
	pods, err := s.Brokers(s.Namespace, len(s.Nodes))
	if err != nil {
		return err
	}
	services, err := s.Kube.CoreV1().Services(s.Namespace).List(s.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	config, err := s.Configurations().Get(s.Namespace)
	if err != nil {
		return err
	}
	revision := config.Spec.BrokerSpec.Labels["revision"]
	want := []string{"a Service of " + revision, fmt.Sprint("Ready True, slots used ", len(s.Nodes))}
	got := []string{fmt.Sprint("Ready ", lab.Readiness(config).Status, ", slots used ", config.Status.SlotsUsed)}
	for _, node := range s.Nodes {
		want = append(want, "a Service of "+revision, node+" has a broker of "+revision)
	}
	for _, pod := range pods {
		got = append(got, pod.Spec.NodeName+" has a broker of "+pod.Labels["revision"])
	}
	for _, service := range services.Items {
		got = append(got, "a Service of "+service.Labels["revision"])
	}
	return difference(want, got)
}
