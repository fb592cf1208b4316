package controller

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/controller/akri"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

// rewrite gives cam-1 a new property, as written by our agents on these nodes and by Akri on the rest.
func (c *cluster) rewrite(property string, switched ...string) {
	c.Helper()
	edit(c, apitest.Instances, "cam-1", func(i *api.Instance) {
		i.Labels, i.Spec.BrokerProperties = map[string]string{}, map[string]string{"P": property}
		for _, node := range switched {
			i.Labels[api.SeenByLabel(node)] = "true"
		}
	})
	c.pass(3 * time.Second)
}

func TestBrokerOutlivesTheSwitchAndTheWayBack(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		c.device("cam-1", 1, "a", "b")
		c.rewrite("akri")
		c.start()
		c.setPod("a-cam-1-pod", running())
		c.rewrite("mixed", "a")
		c.rewrite("ours", "a", "b")
		c.rewrite("ours", "a")
		c.rewrite("akri")
		c.rewrite("ours", "a", "b")
		c.equal("deletions", c.count("delete", apitest.Pods), 0)
		c.rewrite("a new address", "a", "b")
		c.equal("deletions", c.count("delete", apitest.Pods), 1)

		c.rewrite("a new address")
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) { config.Spec.BrokerSpec.Labels = map[string]string{"new": "spec"} })
		c.equal("deletions", c.count("delete", apitest.Pods), 2)
	})
}

func TestTheSwitchRunsNoJobAgain(t *testing.T) {
	for name, deleted := range map[string]bool{"kept": false, "deleted": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, withJobs(""), func(c *cluster) {
				c.device("cam-1", 1, "a")
				c.rewrite("akri")
				c.start()
				edit(c, jobs, "cam-1-1-job", func(job *batchv1.Job) {
					job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
				})
				if deleted {
					c.server.Delete(jobs, key("cam-1-1-job"))
				}
				c.rewrite("ours", "a")
				c.equal("Jobs made", c.count("create", jobs), 1)
				c.rewrite("a new address", "a")
				c.equal("Jobs made", c.count("create", jobs), 2)
			})
		})
	}
}

func TestAkriNodeGetsABrokerThoughTheStatusSaysAbsent(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		c.device("cam-1", 1, "a")
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Labels, i.Status.Presence = nil, api.Absent })
		c.start()
		c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
	})
}

func TestAkriNodeKeepsItsFinalizerForItsOwnCleanup(t *testing.T) {
	simulate(t, api.ConfigurationSpec{}, func(c *cluster) {
		c.setNode("akri", corev1.ConditionTrue)
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) {
			config.Finalizers = []string{"a", "akri", "gone"}
			for _, node := range config.Finalizers {
				config.ManagedFields = append(config.ManagedFields, metav1.ManagedFieldsEntry{Manager: node + "-fin", Operation: metav1.ManagedFieldsOperationApply})
			}
		})
		c.start()
		c.pass(time.Minute)
		c.equal("finalizers", c.config().Finalizers, "[akri]")
		edit(c, apitest.Configurations, "cam", func(config *api.Configuration) {
			config.DeletionTimestamp = new(metav1.Now())
			config.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "akri-fin", Operation: metav1.ManagedFieldsOperationApply}}
		})
		c.pass(akri.CleanupTime / 2)
		c.equal("finalizers", c.config().Finalizers, "[akri]")
		c.pass(akri.CleanupTime)
		c.equal("finalizers", c.config().Finalizers, "[]")
	})
}
