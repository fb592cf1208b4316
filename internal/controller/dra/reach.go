package dra

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// reachPrefix starts the label of one set of nodes. A slice's selector cannot list several nodes by name.
// All devices that the same nodes see share the label, whatever their Configuration, so a Node has few.
const reachPrefix = "reach." + api.Group + "/"

// reachLabel takes sorted names.
func reachLabel(nodes []string) string {
	const hashBytes = 8
	return reachPrefix + api.Digest(strings.Join(nodes, " "), "", hashBytes)
}

// reachOf never uses nodeName, since a kubelet deletes the slices that have its own.
func reachOf(nodes []string) pool.Reach {
	term := pool.Term{Labels: []pool.Requirement{{Key: reachLabel(nodes), Operator: "Exists"}}}
	if len(nodes) == 1 {
		term = pool.Term{Fields: []pool.Requirement{{Key: metav1.ObjectNameField, Operator: "In", Values: nodes}}}
	}
	return pool.Reach{NodeSelector: &pool.NodeSelector{Terms: []pool.Term{term}}}
}

// label gives a set of nodes its label.
func (p *Publisher) label(ctx context.Context, nodes []string) {
	label := reachLabel(nodes)
	for _, name := range nodes {
		if node := p.Nodes.Named(name); len(nodes) > 1 && node != nil && node.Labels[label] == "" {
			p.write(pass.Action{Operation: pass.LabelNode, Object: name, Detail: "with " + label}, func() error {
				return patchLabels(ctx, p.Client, name, kube.Object{label: "true"})
			})
		}
	}
}

func patchLabels(ctx context.Context, client *kube.Client, node string, labels kube.Object) error {
	return client.Nodes().MergePatch(ctx, api.Key{Name: node}, kube.Object{"metadata": kube.Object{"labels": labels}}.JSON(), "")
}

// RemoveUnusedLabels takes off the Nodes the labels that no slice names. It spares those in an allocation,
// by which a further pod with the same ResourceClaim would be placed.
func (c *Cache) RemoveUnusedLabels(ctx context.Context, nodes []*view.Node) (wrote bool, err error) {
	var used set.Of[string]
	note := func(selector *pool.NodeSelector) {
		for i := 0; selector != nil && i < len(selector.Terms); i++ {
			for _, requirement := range selector.Terms[i].Labels {
				used.Add(requirement.Key)
			}
		}
	}
	synced, _ := c.inSync()
	for _, slice := range c.slices.All() {
		note(slice.Spec.NodeSelector)
	}
	for _, claim := range c.claims.All() {
		note(claim.Status.Allocation.NodeSelector)
	}
	for _, node := range nodes {
		unused := unusedLabels(node.Labels, used)
		if len(unused) == 0 {
			continue
		}
		c.need()
		if synced {
			wrote, err = true, errors.Join(err, unlabel(ctx, c.client, node.Name, unused))
		}
	}
	return wrote, err
}

// unusedLabels returns the patch that removes them.
func unusedLabels(labels map[string]string, used set.Of[string]) kube.Object {
	unused := kube.Object{}
	for label := range labels {
		if strings.HasPrefix(label, reachPrefix) && !used.Has(label) {
			unused[label] = nil
		}
	}
	return unused
}

func unlabel(ctx context.Context, client *kube.Client, node string, labels kube.Object) error {
	if err := patchLabels(ctx, client, node, labels); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("removing unused labels from Node %s: %w", node, err)
	}
	return nil
}

func unlabelAll(ctx context.Context, client *kube.Client) error {
	nodes, err := client.Nodes().List(ctx, kube.Selector{})
	for _, node := range nodes {
		if unused := unusedLabels(node.Labels, nil); len(unused) > 0 {
			err = errors.Join(err, unlabel(ctx, client, node.Name, unused))
		}
	}
	return err
}
