package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/kube"
)

// agentsOfMove returns the nameLabel of the agent that leaves and of the one that comes, and the latter's AgentLabel.
func (r *run) agentsOfMove() (from, to string, label Agent) {
	if r.Back {
		return petioleAgent, akriAgent, Akri
	}
	return akriAgent, petioleAgent, Petiole
}

// checkMoves makes sure that no node is left without an agent, or with two.
func (r *run) checkMoves(ctx context.Context) error {
	c, found := r.cluster, r.check(ctx)
	steps := c.forwardSteps(found)
	if r.Back {
		steps = c.backSteps(found)
	}
	for _, step := range steps {
		if step.vital {
			return errors.New("first " + step.text)
		}
		if !r.Force {
			return fmt.Errorf("first %s (the report has them all, and --force skips this)", step.text)
		}
	}
	_, to, label := r.agentsOfMove()
	for _, node := range r.Nodes {
		if c.nodes[node] == nil {
			return fmt.Errorf("there is no node %q", node)
		}
		if !c.selects(to, node, label) {
			return fmt.Errorf("the DaemonSet of %s would not run on %s, even with the label %s=%s", to, node, AgentLabel, label)
		}
		if taint := c.untoleratedTaint(to, node); taint != "" && c.podOn(node, to) == nil && c.hasDevices(node) && !r.Force {
			return fmt.Errorf("%s does not tolerate the taint %s, so the devices of %s would have no agent; add it to agent.tolerations (--force skips this)",
				to, taint, node)
		}
	}
	return nil
}

// move never lets the agents overlap. If they did, the kubelet would drop the new one's resources
// as the old one left.
func (r *run) move(ctx context.Context, node string) error {
	from, to, label := r.agentsOfMove()
	if r.cluster.label(node) != label || r.cluster.podOn(node, from) != nil {
		if err := r.setLabel(ctx, node, None); err != nil {
			return err
		}
		both := r.cluster.agentOn(node) == Both // Then the new agent must stop too, so that it registers again.
		if err := r.await(ctx, node, from+" to stop", func(c *cluster) bool {
			return c.podOn(node, from) == nil && (!both || c.podOn(node, to) == nil)
		}); err != nil {
			return err
		}
		if r.Back { // Akri can write nothing until its managers are back.
			if err := r.converge(ctx); err != nil {
				return err
			}
		}
		if err := r.setLabel(ctx, node, label); err != nil {
			return err
		}
	}
	untolerated := r.cluster.untoleratedTaint(to, node) != ""
	err := r.await(ctx, node, to+" to be ready", func(c *cluster) bool {
		agent := c.podOn(node, to)
		return agent == nil && untolerated || agent != nil && ready(agent) && (r.Back || c.reports[node] != nil)
	})
	if err != nil && !r.Back {
		return fmt.Errorf("%w. Meanwhile no new pod gets a device there. To see why: kubectl petiole doctor. To return the node to Akri: %s --node %s",
			err, backCommand, node)
	}
	return err
}

func (r *run) setLabel(ctx context.Context, node string, value Agent) error {
	if r.cluster.nodes[node] == nil {
		return errors.New("it has been deleted")
	}
	if r.cluster.label(node) == value {
		return nil
	}
	if err := r.backUp(); err != nil {
		return err
	}
	action := fmt.Sprintf("label it %s=%s", AgentLabel, value)
	return r.perform(ctx, mark(nodeKind, &r.cluster.nodes[node].ObjectMeta, "labels", AgentLabel, string(value), action))
}

// await watches one node's agents, and then reads the cluster again.
func (r *run) await(ctx context.Context, node, what string, done func(*cluster) bool) error {
	for deadline := time.Now().Add(r.Timeout); ; {
		view, from := &cluster{}, &lister{client: r.Client}
		view.readAgents(ctx, from, kube.Selector{Fields: "spec.nodeName=" + node})
		if from.err != nil {
			return from.err
		}
		if done(view) {
			return r.read(ctx)
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s for %s; its pods run on, and the same command goes on from here", r.Timeout, what)
		}
		if !async.Sleep(ctx, pollInterval, nil) {
			return fmt.Errorf("stopped while waiting for %s; the same command goes on from here", what)
		}
	}
}
