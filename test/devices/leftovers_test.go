//go:build e2e

package devices

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestASlotPassesBetweenItsTwoResources(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, lab.Echo("only"))
	resources := []string{"akri.sh/" + s.Namespace, s.Instances().WaitCount(1)[0].Status.ResourceName}
	s.RunPod("pod-0", lab.Requests{resources[0]: 1})
	for round := range 1 + lab.Rounds(49) {
		holder, next, resource := fmt.Sprint("pod-", round), fmt.Sprint("pod-", round+1), resources[(round+1)%2]
		s.WaitAllocatable(resource, 0)
		s.CreatePod(next, lab.Requests{resource: 1})
		s.WaitUnschedulable(next, resource)
		s.DeletePod(holder)
		s.WaitRunning(next) // It fails on a refusal.
	}
}

func TestPastDevicesLeaveNoNamesWithoutPerDeviceResources(t *testing.T) {
	const rounds, perRound = 5, 20
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, lab.Echo("first"), func(spec *api.ConfigurationSpec) { spec.PerDeviceResources = new(false) })
	for round := range rounds {
		var descriptions []string
		for i := range perRound {
			descriptions = append(descriptions, fmt.Sprint(round, "-", i))
		}
		patch, err := json.Marshal(lab.Echo(descriptions...))
		s.Must(err)
		s.Configurations().Patch(s.Namespace, `{"spec":{"discoveryHandler":`+string(patch)+`}}`)
		waitProperty(s, api.InstanceName(s.Namespace, api.Digest(descriptions[0], s.Node, api.DigestBytes)), "DEBUG_ECHO_DESCRIPTION", descriptions[0])
		s.Instances().WaitCount(perRound)
	}
	pooled := "akri.sh/" + s.Namespace
	s.WaitAllocatable(pooled, perRound)
	if got := ownResources(s); !slices.Equal(got, []string{pooled}) {
		t.Errorf("the Node has %q", got)
	}
}

func TestWhileTheAgentIsDown(t *testing.T) {
	s := cluster.Disruptive(t)
	doomed := s.InNewNamespace()
	other := doomed.Namespace + "-other"
	s.Configure(s.Namespace, 1, lab.Echo("good"))
	s.Configure("bad", 1, lab.Udev(`KERNEL="typo"`))
	doomed.Configure(doomed.Namespace, 1, lab.Echo("only"))
	doomed.Configure(other, 1, lab.Echo("only"))
	doomed.Instances().WaitCount(2)
	s.WaitEvent("", "bad", "udevRules[0]")
	s.StopAgent()

	doomed.Configurations().Delete(other)
	doomed.Instances().WaitCount(1)
	namespace, err := s.Kube.CoreV1().Namespaces().Get(s.Context(), doomed.Namespace, metav1.GetOptions{})
	s.Must(err)
	s.Must(s.Kube.CoreV1().Namespaces().Delete(s.Context(), doomed.Namespace, metav1.DeleteOptions{}))
	s.Eventually("the namespace to go", func() error {
		if _, err := s.Kube.CoreV1().Namespaces().Get(s.Context(), doomed.Namespace, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
	// The scenario's clean-up expects it.
	namespace.ObjectMeta = metav1.ObjectMeta{Name: namespace.Name, Labels: namespace.Labels}
	_, err = s.Kube.CoreV1().Namespaces().Create(s.Context(), namespace, metav1.CreateOptions{})
	s.Must(err)

	// A malformed Configuration that is there at the start harms no other.
	s.Must(s.Dynamic.Resource(lab.Resource("agentstatuses")).Delete(s.Context(), s.Node, metav1.DeleteOptions{}))
	s.StartAgent()
	waitReport(s, "bad", "to show the fault again", func(r api.ConfigurationReport) bool { return r.Reason == api.ReasonInvalid })
	s.RunPod("holder", lab.Requests{"akri.sh/" + s.Namespace: 1})
}
