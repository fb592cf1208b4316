package controller

import (
	"cmp"
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/controller/dra"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// markTimeout is within the pod's grace period.
	markTimeout = 25 * time.Second
	// checkTimeout keeps an outage from delaying an ordinary stop.
	checkTimeout = 3 * time.Second
)

// markIfUninstalled leaves no status that reads healthy when the controller stops for good. Nobody would ever correct it.
func markIfUninstalled(ctx context.Context, options Options) {
	client := options.Client
	if options.Deployment == "" || !isUninstalled(ctx, client, api.Key{Namespace: options.Namespace, Name: options.Deployment}) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	err := errors.Join(markConfigurations(ctx, client.Configurations()), removeAgentStatuses(ctx, client.AgentStatuses()), dra.Withdraw(ctx, client))
	if err != nil {
		options.Log.Warn("Petiole is uninstalled, but some status still says what was true before", "error", err)
	}
}

// isUninstalled reports whether the controller's own Deployment is deleted.
func isUninstalled(ctx context.Context, client *kube.Client, deployment api.Key) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	deployments := kube.NewResource[metav1.PartialObjectMetadata](client, appsv1.SchemeGroupVersion.WithResource("deployments"))
	own, err := deployments.Get(ctx, deployment)
	return apierrors.IsNotFound(err) || err == nil && own.DeletionTimestamp != nil
}

func markConfigurations(ctx context.Context, resource kube.Resource[api.Configuration]) error {
	configs, err := resource.List(ctx, kube.Selector{})
	for i := range configs {
		err = cmp.Or(err, patchSummary(ctx, resource, &configs[i], uninstalledSummary(&configs[i])))
	}
	return err
}

func uninstalledSummary(config *api.Configuration) *api.Summary {
	summary := &api.Summary{ObservedGeneration: config.Generation, LostDevices: config.Status.LostDevices}
	for _, old := range config.Status.Conditions {
		next := pass.Condition(metav1.ConditionUnknown, "Uninstalled", "Petiole's controller was uninstalled, so nothing keeps this status true")
		next.Type, next.ObservedGeneration = old.Type, config.Generation
		// The policy goes too. The next installation's agents must wait for a new verdict.
		if old.Type == api.ConditionRestricted {
			next.Status = metav1.ConditionFalse
		}
		meta.SetStatusCondition(&summary.Conditions, next)
	}
	return summary
}

// removeAgentStatuses does no harm to an agent that stays: it writes its own again.
func removeAgentStatuses(ctx context.Context, resource kube.Resource[api.AgentStatus]) error {
	statuses, err := resource.List(ctx, kube.Selector{})
	for i := range statuses {
		failure := resource.Delete(ctx, api.Key{Name: statuses[i].Name}, metav1.Preconditions{})
		if err == nil && !apierrors.IsNotFound(failure) {
			err = failure
		}
	}
	return err
}
