package controller

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	// signOffLimit is within the pod's grace period.
	signOffLimit = 25 * time.Second
	// lookLimit keeps an outage from delaying an ordinary stop.
	lookLimit = 3 * time.Second
)

// signOff leaves no status that reads healthy, if the controller stops for good. Nobody would ever correct it.
func (c *Controller) signOff(ctx context.Context) {
	if !c.isUninstalled(ctx) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, signOffLimit)
	defer cancel()
	if err := errors.Join(c.markConfigurations(ctx), c.removeAgentStatuses(ctx)); err != nil {
		c.log.Warn("Petiole is uninstalled, but some status still says what was true before", "error", err)
	}
}

func (c *Controller) isUninstalled(ctx context.Context) bool {
	if c.options.Deployment == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	deployments := kube.NewResource[metav1.PartialObjectMetadata](c.options.Client, appsv1.SchemeGroupVersion.WithResource("deployments"))
	own, err := deployments.Get(ctx, api.Key{Namespace: c.options.Namespace, Name: c.options.Deployment})
	return apierrors.IsNotFound(err) || err == nil && own.DeletionTimestamp != nil
}

func (c *Controller) markConfigurations(ctx context.Context) error {
	configs, err := c.options.Client.Configurations().List(ctx, kube.Selector{})
	for i := range configs {
		if failure := c.patchSummary(ctx, &configs[i], uninstalledSummary(&configs[i])); err == nil {
			err = failure
		}
	}
	return err
}

func uninstalledSummary(config *api.Configuration) *api.Summary {
	summary := &api.Summary{ObservedGeneration: config.Generation}
	for _, old := range config.Status.Conditions {
		next := condition(metav1.ConditionUnknown, "Uninstalled", "Petiole's controller was uninstalled, so nothing keeps this status true")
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
func (c *Controller) removeAgentStatuses(ctx context.Context) error {
	statuses, err := c.options.Client.AgentStatuses().List(ctx, kube.Selector{})
	for i := range statuses {
		failure := c.options.Client.AgentStatuses().Delete(ctx, api.Key{Name: statuses[i].Name}, metav1.Preconditions{})
		if err == nil && !apierrors.IsNotFound(failure) {
			err = failure
		}
	}
	return err
}
