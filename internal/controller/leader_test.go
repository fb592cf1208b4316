package controller

import (
	"context"
	"log/slog"
	"net/http"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const leases = "leases"

func leaseKey() api.Key { return api.Key{Namespace: "petiole-system", Name: leaseName} }

func (c *cluster) leader() string {
	return *apitest.Get[coordinationv1.Lease](c.server, leases, leaseKey()).Spec.HolderIdentity
}

// renewAsOther plays another controller, whose clock is an hour behind.
func (c *cluster) renewAsOther() {
	apitest.Put(c.server, leases, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: leaseKey().Namespace, Name: leaseName},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("other"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(time.Now().Add(-time.Hour))),
		},
	})
}

func TestLosingTheLeaseMeansStandingBy(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		first, second := c.startWith(0), c.startWith(0)
		c.expectMetric(first.Controller, "petiole_leader 1")
		c.expectMetric(second.Controller, "petiole_leader 0")
		first.stop()
		c.pass(5 * time.Second)
		c.expectMetric(second.Controller, "petiole_leader 1")

		undo := c.server.Intercept(apitest.Match{Resource: "leases"}, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
		c.pass(defaultLeaseDuration - 2*time.Second)
		c.device("cam-1", 1, "a")
		c.pass(moment)
		c.equal("pods while standing by", c.names(apitest.Pods), "")
		undo()
		c.pass(20 * time.Second)
		c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
	})
}

func TestALeaderThatDidNotResignIsSucceededWhenItsLeaseExpires(t *testing.T) {
	for name, deleted := range map[string]bool{"the lease stays": false, "the lease is deleted": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, withPods(), func(c *cluster) {
				c.device("cam-1", 1, "a")
				c.renewAsOther()
				p := c.startWith(0)
				for range 10 {
					c.renewAsOther()
					c.pass(3 * time.Second)
				}
				if deleted {
					c.server.Delete(leases, leaseKey())
				}
				c.pass(defaultLeaseDuration - 4*time.Second)
				c.equal("writes before it expires", c.count("write", ""), 0)
				c.pass(6 * time.Second)
				c.equal("leader", c.leader(), p.options.Identity)
				c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
			})
		})
	}
}

func TestALeaderWhoseLeaseIsTakenStandsByAtItsNextRenewal(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		p := c.startWith(0)
		c.renewAsOther()
		c.pass(3 * time.Second)
		c.expectMetric(p.Controller, "petiole_leader 0")
		p.stop()
		c.equal("leader", c.leader(), "other")
	})
}

func TestTheLeaseIsReleasedOnlyAfterTheTermHasEnded(t *testing.T) {
	simulate(t, withPods(), func(c *cluster) {
		log := slog.New(slog.DiscardHandler)
		client, err := kube.NewClient(c.server.Config(), log)
		c.must(err)
		defer client.Close()
		ctx, cancel := context.WithTimeout(c.Context(), time.Minute)
		defer cancel()
		var atTheEnd string
		newElector(Options{Client: client, Namespace: leaseKey().Namespace, Identity: "slow", Log: log}).run(ctx, func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
			atTheEnd = c.leader()
		})
		c.equal("leader at the term's end", atTheEnd, "slow")
		c.equal("leader afterwards", c.leader(), "")
	})
}
