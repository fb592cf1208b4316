package controller

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

const rolesManifest = "../../deploy/controller-rbac.yaml"

// A verb that is added to the roles needs a step here that makes the controller use it.
func TestEveryRightIsUsed(t *testing.T) {
	spec := withServices(withPods())
	spec.StrandedPods.Evict, spec.AllowedNamespaces = true, []string{"lab"}
	simulate(t, spec, func(c *cluster) {
		c.installPolicy()
		c.editConfig(func(config *api.Configuration) { config.Status.ResourceName = "akri.sh/cam" })
		c.device("cam-1", 1, "a", "b", "deleted-node")
		c.device("cam-2", 1, "deleted-node")
		akris := []metav1.ManagedFieldsEntry{{Manager: "a-fin", Operation: metav1.ManagedFieldsOperationApply}}
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Finalizers, i.ManagedFields = []string{"a"}, akris })
		c.editConfig(func(config *api.Configuration) { config.Finalizers, config.ManagedFields = []string{"a"}, akris })
		c.requestFrom("stranger", corev1.PodPending)
		p := c.startWith(0)
		c.pass(3 * time.Second)

		// As if Akri had made it.
		edit(c, apitest.Pods, "a-cam-1-pod", func(pod *corev1.Pod) { pod.Annotations = nil })
		c.workload("app-0", true, "akri.sh/cam", running())
		c.workload("app-1", true, "akri.sh/cam", rejectedFor("akri.sh/cam"))
		c.claim("a", "plant/app-0")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.Holders[0].Outdated = true })
		c.editConfig(func(config *api.Configuration) { config.Spec.InstanceServiceSpec = raw(`{"ports":[{"port":81}]}`) })

		for _, brokers := range []*api.BrokerSpec{{BrokerPodSpec: raw(`{"contaners":[]}`)}, withJobs("").BrokerSpec} {
			for range 2 { // A repeated Event is a patch.
				c.editConfig(func(config *api.Configuration) { config.Spec.BrokerSpec = nil })
				c.pass(2 * time.Second)
				c.editConfig(func(config *api.Configuration) { config.Spec.BrokerSpec = brokers })
				c.pass(2 * time.Second)
			}
		}
		edit(c, jobs, c.names(jobs), func(job *batchv1.Job) { job.Annotations = nil })
		c.pass(time.Minute)

		c.editConfig(func(config *api.Configuration) {
			config.Spec.Allocation, config.Spec.AllowedNamespaces = api.AllocationDRA, nil
		})
		c.camera("3", 1, "a", "b")
		c.pass(settle)
		c.camera("3", 2, "a", "b")
		c.editConfig(func(config *api.Configuration) { config.Status.ResourceName = "akri.sh/renamed" })
		c.pass(settle)
		c.allocateBy(api.AllocationDevicePlugin)
		c.pass(settle)
		c.uninstall(p)

		_, unused := c.server.Rights(rolesManifest)
		c.equal("unused rights", unused, "[]")
	})
}
