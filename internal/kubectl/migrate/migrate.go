// Package migrate moves a running cluster from Akri to Petiole, and back. It keeps no state: each
// run reads the cluster, and does what is safe by then.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	pollInterval = 250 * time.Millisecond
	// maxFailures outlasts a deleted webhook, which the API server goes on calling for a moment.
	maxFailures = 5
	// maxRounds ends a run in which something else undoes each change.
	maxRounds = 30
)

// Options say what a run does. Without Apply it only reads.
type Options struct {
	Client   *kube.Client
	Handlers discovery.Handlers
	Back     bool

	Apply bool
	// Backup is a directory that does not exist yet. It is made before the first change.
	Backup string
	// BackupValues keeps inline discoveryProperties in the backup.
	BackupValues bool
	// Nodes are moved one by one. Timeout bounds the wait for an old agent to stop, and that for a new one to be ready.
	Nodes   []string
	Timeout time.Duration
	// Force moves nodes in spite of blockers.
	Force bool
	// Tell is called after the backup and after each change, with a line for the user.
	Tell func(string)
}

type run struct {
	Options
	cluster *cluster
	report  Report
	// notes are about the backup.
	notes findings
}

// Run reports on the cluster, after any changes. With an error the report has only what was done.
func Run(ctx context.Context, options Options) (Report, error) {
	r := &run{Options: options}
	err := r.read(ctx)
	if err == nil && len(r.cluster.crds) == 0 {
		err = errors.New("this cluster has no CRD of akri.sh, so there is nothing to migrate")
	}
	if err == nil && r.Apply {
		err = r.apply(ctx)
	}
	if err != nil {
		return r.report, err
	}
	c, found := r.cluster, r.check(ctx)
	if err := ctx.Err(); err != nil { // An interrupted check may have missed a blocker.
		return r.report, err
	}
	for _, change := range r.plan(&found) {
		r.report.Planned = append(r.report.Planned, change.String())
	}
	r.report.Findings, r.report.Nodes = append(found, r.notes...).sorted(), c.progress()
	if r.Back {
		r.report.Restart = c.restarts(c.nodeNames(), c.pooledHolders())
		r.report.Next = c.nextBack(found, len(r.report.Planned))
	} else {
		r.report.Next = c.nextForward(found, len(r.report.Planned))
	}
	return r.report, nil
}

func (r *run) read(ctx context.Context) (err error) {
	r.cluster, err = read(ctx, r.Client)
	return err
}

func (r *run) check(ctx context.Context) (found findings) {
	c := r.cluster
	c.checkAgents(&found)
	if r.Back {
		c.checkForAkri(&found, r.Handlers)
		c.checkHandlers(&found)
		return found
	}
	for _, name := range c.oldCRDs() {
		found.add(Blocker, crdKind.name+" "+name, "is missing or still Akri's; Helm does not upgrade CRDs")
	}
	c.checkReleases(&found)
	c.checkPrerequisites(ctx, r.Client, &found)
	c.checkForPetiole(&found, r.Handlers)
	c.checkReferences(ctx, r.Client, &found)
	c.checkSwitched(&found)
	return found
}

func (r *run) plan(found *findings) []*change {
	if r.Back {
		return r.cluster.changesForAkri()
	}
	return append(r.cluster.preparations(), r.cluster.adoptions(found)...)
}

func (r *run) apply(ctx context.Context) error {
	if len(r.Nodes) > 0 {
		if err := r.checkMoves(ctx); err != nil {
			return fmt.Errorf("nothing was changed: %w", err)
		}
	}
	for _, node := range r.Nodes {
		if err := r.move(ctx, node); err != nil {
			return fmt.Errorf("node %s: %w", node, err)
		}
	}
	return r.converge(ctx)
}

// converge plans and writes until nothing is left. Each plan comes from a fresh reading.
func (r *run) converge(ctx context.Context) error {
	var failure error
	for round, failures := 0, 0; ; round++ {
		changes := r.plan(new(findings))
		if len(changes) == 0 {
			return nil
		}
		if round == maxRounds {
			return cmp.Or(failure, fmt.Errorf("something keeps undoing this change: %s", changes[0]))
		}
		if err := r.backUp(); err != nil {
			return err
		}
		failure = nil
		for _, change := range changes {
			failure = r.perform(ctx, change)
			if failure != nil && !apierrors.IsConflict(failure) && !apierrors.IsNotFound(failure) {
				failures++
				if failures == maxFailures || kube.IsUnanswered(failure) || !async.Sleep(ctx, pollInterval<<failures, nil) {
					return failure
				}
				break // Later changes may depend on this one.
			}
		}
		if err := r.read(ctx); err != nil {
			return err
		}
	}
}

func (r *run) backUp() error {
	if r.report.Backup != "" {
		return nil
	}
	if err := r.cluster.saveBackup(r.Backup, r.BackupValues, &r.notes); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	r.report.Backup = r.Backup
	r.Tell("saved a backup in " + r.Backup)
	return nil
}

func (r *run) perform(ctx context.Context, change *change) error {
	if err := change.perform(ctx, r.Client); err != nil {
		return fmt.Errorf("%s: %w", change, err)
	}
	r.report.Done = append(r.report.Done, change.String())
	r.Tell(change.String())
	return nil
}
