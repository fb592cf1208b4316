//go:build e2e

package outage

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// changes are one node's Configurations: one of each kind of change, and one that stays as it is.
type changes struct {
	s     *lab.Scenario
	agent observer

	// What the untouched one had before.
	sockets, ids []string
	instance     types.UID
	// recreated is the new UID of the one that was deleted and created again.
	recreated types.UID
}

func (c *changes) name(kind string) string { return c.s.Namespace + "-" + c.s.Node + "-" + kind }

func (c *changes) instanceOf(kind string) (*api.Instance, error) {
	return c.s.Instances().Get(instanceName(c.s, c.name(kind), "a"))
}

// prepareChanges notes what the untouched Configuration has, if the agent is running.
func prepareChanges(s *lab.Scenario, agent observer, running bool) *changes {
	c := &changes{s: s, agent: agent}
	earlier := agent.Sockets()
	s.Configure(c.name("same"), 2, lab.Echo("a"))
	if running {
		s.Eventually("the untouched Configuration's two resources", func() error {
			c.sockets = slices.DeleteFunc(agent.Sockets(), func(socket string) bool { return slices.Contains(earlier, socket) })
			if len(c.sockets) != 2 {
				return fmt.Errorf("the new sockets are %v", c.sockets)
			}
			return offers(agent, map[string]int{c.name("same"): 2})
		})
		c.ids, c.instance = c.untouched()
	}
	for _, kind := range []string{"edited", "deleted", "again"} {
		s.Configure(c.name(kind), 1, lab.Echo("a"))
	}
	if running {
		waitOffers(s, agent, map[string]int{c.name("edited"): 1, c.name("deleted"): 1, c.name("again"): 1})
		waitHealthy(s, agent)
	}
	return c
}

func (c *changes) untouched() (ids []string, instance types.UID) {
	offered, err := c.agent.Offered()
	c.s.Must(err)
	return offered[api.PooledResource(c.name("same"))], waitClaims(c.s, instanceName(c.s, c.name("same"), "a"), 0).UID
}

func (c *changes) make() {
	c.s.Configure(c.name("created"), 1, lab.Echo("a"))
	c.s.Configurations().Patch(c.name("edited"), `{"spec":{"capacity":3}}`)
	c.s.Configurations().Delete(c.name("deleted"))
	c.s.Configurations().Delete(c.name("again"))
	// The same spec, so that only the UID tells.
	c.recreated = c.s.Configure(c.name("again"), 1, lab.Echo("a")).UID
}

// applied checks the kubelet first, which needs no API server.
func (c *changes) applied() error {
	if err := offers(c.agent, map[string]int{c.name("same"): 2, c.name("created"): 1, c.name("edited"): 3, c.name("deleted"): 0, c.name("again"): 1}); err != nil {
		return err
	}
	_, createdErr := c.instanceOf("created")
	edited, editedErr := c.instanceOf("edited")
	again, err := c.instanceOf("again")
	if err = errors.Join(err, createdErr, editedErr); err != nil {
		return err
	}
	if edited.Spec.Capacity != 3 || again.OwnerReferences[0].UID != c.recreated {
		return fmt.Errorf("the Instances are stale: %+v, %+v", edited, again)
	}
	return nil
}

// timeApplied notes in the background when the changes arrive. The result waits for that.
func (c *changes) timeApplied(t *testing.T) func() time.Time {
	type outcome struct {
		at  time.Time
		err error
	}
	done := make(chan outcome, 1)
	go func() {
		deadline, err := time.Now().Add(lab.Patience), c.applied()
		for ; err != nil && time.Now().Before(deadline) && t.Context().Err() == nil; err = c.applied() {
			time.Sleep(100 * time.Millisecond)
		}
		done <- outcome{time.Now(), err}
	}()
	return func() time.Time {
		result := <-done
		if result.err != nil {
			t.Fatalf("the agent on %s lost changes: %v", c.s.Node, result.err)
		}
		return result.at
	}
}

// checkStillServing is for during the fault: nothing has gone, and no change has come through.
func (c *changes) checkStillServing() error {
	return offers(c.agent, map[string]int{c.name("same"): 2, c.name("created"): 0, c.name("edited"): 1, c.name("deleted"): 1, c.name("again"): 1})
}

func (c *changes) checkUntouched(t *testing.T) {
	t.Helper()
	ids, instance := c.untouched()
	sockets := c.agent.Sockets()
	lost := func(socket string) bool { return !slices.Contains(sockets, socket) }
	if !slices.Equal(ids, c.ids) || instance != c.instance || slices.ContainsFunc(c.sockets, lost) {
		t.Errorf("on %s the untouched Configuration had %v, %s and %v, and now has %v, %s and %v", c.s.Node, c.ids, c.instance, c.sockets, ids, instance, sockets)
	}
}
