// Package remote asks a node's agent a question, through its AgentStatus and with the user's own rights.
package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	firstLook, slowestLook = 50 * time.Millisecond, 500 * time.Millisecond
	// withdrawTime outlasts Ctrl-C. If it is not enough, the agent removes the request.
	withdrawTime = 3 * time.Second
)

// Node is one agent.
type Node struct {
	Client *kube.Client
	Name   string
	// Patience bounds each question, including the wait for another user's.
	Patience time.Duration
}

// Ask returns the agent's answer, and leaves the AgentStatus as it was.
func (n Node) Ask(ctx context.Context, question scan.Question) (scan.Answer, error) {
	asker, err := scan.NewAsker(question)
	if err != nil {
		return scan.Answer{}, err
	}
	limited, cancel := context.WithTimeout(ctx, n.Patience)
	defer cancel()
	e := exchange{Node: n, request: asker.Request}
	reply, err := e.await(limited)
	if e.sent {
		e.withdraw(ctx)
	}
	var answer scan.Answer
	switch {
	case err == nil:
		answer, err = asker.Open(reply)
	case ctx.Err() == nil && limited.Err() != nil && e.seen != nil:
		err = e.whySilent()
	case apierrors.IsNotFound(err):
		err = errors.New("no agent has reported from a node of that name; kubectl get agentstatuses lists those that have")
	case apierrors.IsForbidden(err):
		err = ExplainRefusal(err)
	}
	if err != nil {
		return answer, fmt.Errorf("node %s: %w", n.Name, err)
	}
	return answer, nil
}

// ExplainRefusal says which role allows a scan.
func ExplainRefusal(err error) error {
	return fmt.Errorf("%w; an administrator can allow it with: kubectl create clusterrolebinding NAME --clusterrole petiole-scan --user USER", err)
}

// exchange is one request. An AgentStatus holds one at a time.
type exchange struct {
	Node
	request api.ScanRequest
	// seen is the AgentStatus as last read.
	seen *api.AgentStatus
	// sent is set once the request may have been stored, and placed once it has been.
	sent, placed bool
}

func (e *exchange) read(ctx context.Context) error {
	status, err := e.Client.AgentStatuses().Get(ctx, api.Key{Name: e.Name})
	if err == nil {
		e.seen = status
	}
	return err
}

func (e *exchange) isOurs() bool {
	return e.seen.Spec.Scan != nil && e.seen.Spec.Scan.Key == e.request.Key
}

// set is conditional, so that it never replaces or removes the request of someone else.
func (e *exchange) set(ctx context.Context, request *api.ScanRequest) error {
	patch := kube.Object{"metadata": kube.Object{"resourceVersion": e.seen.ResourceVersion}, "spec": nil}
	if request != nil {
		patch["spec"] = api.AgentSpec{Scan: request}
	}
	return e.Client.AgentStatuses().MergePatch(ctx, api.Key{Name: e.Name}, patch.JSON(), "")
}

func (e *exchange) await(ctx context.Context) (*api.ScanReply, error) {
	pause := async.Backoff{Min: firstLook, Max: slowestLook}
	for {
		if err := e.read(ctx); err != nil {
			return nil, err
		}
		switch reply := e.seen.Status.Scan; {
		case reply != nil && reply.Key == e.request.Key:
			return reply, nil
		case e.placed && !e.isOurs():
			return nil, errors.New("the request was dropped: the CRDs or the agent may be older than this plugin; run kubectl petiole doctor")
		case e.seen.Spec.Scan == nil:
			e.sent = true
			err := e.set(ctx, &e.request)
			if err != nil && !apierrors.IsConflict(err) {
				return nil, err
			}
			e.placed = err == nil
			pause.Reset()
		}
		if !async.Sleep(ctx, pause.Next(), nil) {
			return nil, context.Cause(ctx)
		}
	}
}

func (e *exchange) withdraw(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTime)
	defer cancel()
	// whySilent needs what was seen before.
	fresh := *e
	for fresh.read(ctx) == nil && fresh.isOurs() {
		if err := fresh.set(ctx, nil); !apierrors.IsConflict(err) {
			return
		}
	}
}

func (e *exchange) whySilent() error {
	if !e.placed && e.seen.Spec.Scan != nil {
		return fmt.Errorf("another scan was in the way for %s; try again, and if it stays, the agent is down: run kubectl petiole doctor", e.Patience)
	}
	return fmt.Errorf("its agent (version %s) did not answer within %s, so it is down, cut off, or older than this plugin; "+
		"run kubectl petiole doctor, or raise --timeout", e.seen.Status.Version, e.Patience)
}

// Labels returns the Node's, or nil if the user may not read them.
func (n Node) Labels(ctx context.Context) (map[string]string, error) {
	node, err := n.Client.Nodes().Get(ctx, api.Key{Name: n.Name})
	switch {
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err): // Ask says more of either.
		return nil, nil
	case err != nil:
		return nil, err
	case node.Labels == nil:
		return map[string]string{}, nil
	}
	return node.Labels, nil
}
