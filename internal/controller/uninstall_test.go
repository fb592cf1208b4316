package controller

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

const deployments = "deployments"

func deploymentKey() api.Key { return api.Key{Namespace: "petiole-system", Name: "petiole-controller"} }

func (c *cluster) install() {
	key := deploymentKey()
	apitest.Put(c.server, deployments, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}})
}

func (c *cluster) uninstall(p process) {
	c.server.Delete(deployments, deploymentKey())
	p.stop()
}

func TestNoStatusReadsHealthyAfterAnUninstall(t *testing.T) {
	restrict(t, func(c *cluster) {
		c.installPolicy()
		c.device("cam-1", 1, "a")
		p := c.start()
		c.expect(api.ConditionReady, "True NothingMatched", "")
		p.stop()
		c.expect(api.ConditionReady, "True NothingMatched", "")

		c.uninstall(c.start())
		c.expect(api.ConditionReady, "Unknown Uninstalled", "")
		c.expect(api.ConditionRestricted, "False Uninstalled", "")
		c.equal("devices", c.config().Status.Devices, 0)
		c.equal("AgentStatuses", c.names(apitest.AgentStatuses), "")

		c.install()
		for _, node := range []string{"a", "b", "c"} {
			c.report(node, api.ReasonNothingMatched)
		}
		c.start()
		c.expect(api.ConditionReady, "True NothingMatched", "")
	})
}
