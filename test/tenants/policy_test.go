//go:build e2e

package tenants

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const policyFile = "deploy/tenant-policy.yaml"

func removePolicy(s *lab.Scenario) (restore func()) {
	s.Run("kubectl", "delete", "--ignore-not-found", "-f", policyFile)
	return s.Undo(func() error { _, err := s.Command("kubectl", "apply", "-f", policyFile); return err })
}

// waitPolicyReloaded outlasts the second in which the API server reloads its policies. Nothing shows that it has.
func waitPolicyReloaded(s *lab.Scenario) {
	since := time.Now()
	s.Eventually("the API server to reload its policies", func() error {
		if err := admit(s, wanting()); err != nil {
			return lab.Final(err)
		}
		if time.Since(since) < 2*time.Second {
			return errors.New("it is too early")
		}
		return nil
	})
}

func medianAdmission(s *lab.Scenario) time.Duration {
	var times []time.Duration
	for range 20 * lab.Rounds(25) {
		began := time.Now()
		s.Must(admit(s, wanting()))
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	return times[len(times)/2].Round(10 * time.Microsecond)
}

// The controller is off, so the test writes the rules of 1,000 Configurations itself.
func TestPolicyAloneAtScale(t *testing.T) {
	s := cluster.Serial(t)
	accounts := s.Kube.CoreV1().ServiceAccounts(lab.AgentNamespace)
	restore := removePolicy(s)
	waitPolicyReloaded(s)
	without := medianAdmission(s)
	restore()
	waitPolicyReloaded(s)
	idle := medianAdmission(s)

	var all []*api.Configuration
	var resources []string
	for i := range 1000 {
		c := &api.Configuration{ObjectMeta: metav1.ObjectMeta{Namespace: "plant", Name: fmt.Sprint("camera-", i)}}
		c.Status.ResourceName, c.Spec.AllowedNamespaces = api.PooledResource(c.Name), []string{"team-blue", "team-green", s.Namespace}
		all, resources = append(all, c), append(resources, api.DeviceResource(c.Status.ResourceName, "0a1b2c"))
	}
	last := all[len(all)-1]
	for last.Spec.AllowedNamespaces = nil; len(last.Spec.AllowedNamespaces) < api.MaxAllowedNamespaces; {
		last.Spec.AllowedNamespaces = append(last.Spec.AllowedNamespaces, fmt.Sprintf("%s%053d", s.Namespace, len(last.Spec.AllowedNamespaces)))
	}
	changes, err := json.Marshal(tenancy.Cluster{Configurations: all}.Plan().Rules.Changes(nil))
	s.Must(err)
	_, err = accounts.Patch(s.Context(), tenancy.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, changes), metav1.PatchOptions{})
	s.Must(err)
	s.Cleanup(func() error { _, err := s.Command("kubectl", "replace", "--force", "-f", policyFile); return err })
	s.Eventually("the rules", func() error { return denied(s, wanting(resources[999]), resources[999], last.Key()) })
	t.Logf("a plain pod's admission takes %s without the policy, %s with no rules, and %s with 1,000", without, idle, medianAdmission(s))

	s.Must(admit(s, wanting(resources[:999]...)))
	s.Must(denied(s, wanting(resources...), resources[999], last.Key()))
	s.Must(admit(s, wanting(strings.Fields(strings.Repeat("example.com/gpu ", 1000))...)))
	policy, err := s.Kube.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(s.Context(), tenancy.Name, metav1.GetOptions{})
	s.Must(err)
	if checked := policy.Status.TypeChecking; checked != nil && len(checked.ExpressionWarnings) > 0 {
		t.Errorf("the policy has warnings: %v", checked.ExpressionWarnings)
	}

	for range lab.Rounds(4) - 1 {
		s.Disturb("kill", "start", "cp", "apiserver")()
		s.WaitAPI()
		s.Must(admit(s, wanting()))
		mustDeny(s, last.Key(), resources[999])
	}

	s.Must(accounts.Delete(s.Context(), tenancy.Name, metav1.DeleteOptions{}))
	s.Eventually("the rules to go", func() error { s.Must(admit(s, wanting())); return admit(s, wanting(resources[999])) })
}
