package survey

import (
	"context"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/doctor"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Install reads what doctor examines. namespace is the one to read if the user may not read all.
func Install(ctx context.Context, client *kube.Client, namespace string) (*doctor.Install, error) {
	in, s := &doctor.Install{}, newSurvey(client, plan{fallback: namespace}, plan{fallback: namespace})
	ours, admission := kube.Selector{Labels: systemLabels}, admissionv1.SchemeGroupVersion
	add(s, &in.DaemonSets, plan{source: doctor.DaemonSets, gvr: Resource("daemonsets"), selector: ours})
	add(s, &s.cluster.Deployments, plan{source: diagnose.Deployments, gvr: Resource("deployments"), selector: ours})
	add(s, &in.AkriPods, plan{source: doctor.AkriPods, gvr: Resource("pods"), selector: kube.Selector{
		Labels: diagnose.NameLabel + " in (" + doctor.AkriAgent + "," + doctor.AkriController + ")",
	}})
	add(s, &in.Policies, plan{source: doctor.Policies, gvr: admission.WithResource("validatingadmissionpolicies")})
	add(s, &in.Bindings, plan{source: doctor.Bindings, gvr: admission.WithResource("validatingadmissionpolicybindings")})
	add(s, &in.Webhooks, plan{source: doctor.Webhooks, gvr: admission.WithResource("validatingwebhookconfigurations")})
	var err error
	in.Cluster, err = s.Read(ctx)
	if err != nil {
		return nil, err
	}
	namespaces, rights := in.Namespaces(), in.Rights()
	group, ctx := errgroup.WithContext(ctx)
	for source, read := range map[diagnose.Source]func() error{
		doctor.ServerVersion: func() (err error) { in.Kubernetes, err = client.ServerVersion(ctx); return err },
		doctor.CRDs:          func() (err error) { in.CRDs, err = CRDs[doctor.CRD](ctx, client); return err },
		diagnose.Events:      func() (err error) { in.Events, err = warnings(ctx, client, namespaces); return err },
		doctor.Access:        func() (err error) { in.Denied, err = denied(ctx, client, rights); return err },
	} {
		// An answer that is an error leaves a gap, and doctor makes the checks that it still can.
		group.Go(func() error {
			err := read()
			if err == nil || kube.IsUnanswered(err) || ctx.Err() != nil {
				return err
			}
			gap := diagnose.Gap{Cause: err.Error()}
			if apierrors.IsForbidden(err) {
				gap.Cause = "forbidden"
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			in.Gaps[source] = gap
			return nil
		})
	}
	return in, group.Wait()
}

// CRDs returns those of Petiole's CRDs that are installed.
func CRDs[T any](ctx context.Context, client *kube.Client) (found []T, err error) {
	gvr := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	crds := kube.NewResource[T](client, gvr)
	for _, name := range doctor.CRDNames() {
		if crd, err := crds.Get(ctx, api.Key{Name: name}); err == nil {
			found = append(found, *crd)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return found, nil
}

func warnings(ctx context.Context, client *kube.Client, namespaces []string) (all []corev1.Event, err error) {
	for _, namespace := range namespaces {
		events, err := kube.NewResource[corev1.Event](client, Resource("events")).List(ctx, kube.Selector{Namespace: namespace, Fields: "type=Warning"})
		if err != nil {
			return nil, err
		}
		all = append(all, events...)
	}
	return all, nil
}
