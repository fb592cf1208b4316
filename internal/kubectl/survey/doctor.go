package survey

import (
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/async"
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
	add(s, &in.ReplugPods, plan{source: doctor.ReplugPods, gvr: Resource("pods"), selector: kube.Selector{Labels: diagnose.NameLabel + "=" + doctor.ReplugName}})
	add(s, &in.Policies, plan{source: doctor.Policies, gvr: admission.WithResource("validatingadmissionpolicies")})
	add(s, &in.Bindings, plan{source: doctor.Bindings, gvr: admission.WithResource("validatingadmissionpolicybindings")})
	add(s, &in.Webhooks, plan{source: doctor.Webhooks, gvr: admission.WithResource("validatingwebhookconfigurations")})
	s.addPublished(plan{fallback: namespace})
	var err error
	in.Cluster, err = s.Read(ctx)
	if err != nil {
		return nil, err
	}
	errs := map[diagnose.Source]error{}
	in.Kubernetes, errs[doctor.ServerVersion] = client.ServerVersion(ctx)
	in.CRDs, errs[doctor.CRDs] = CRDs[doctor.CRD](ctx, client)
	in.Events, errs[diagnose.Events] = warnings(ctx, client, in.Namespaces())
	in.Denied, errs[doctor.Access] = denied(ctx, client, in.Rights())
	// An answer that is an error leaves a gap, and doctor makes the checks that it still can.
	for source, err := range errs {
		switch {
		case kube.IsUnanswered(err):
			return nil, err
		case apierrors.IsForbidden(err):
			in.Gaps[source] = diagnose.Gap{Cause: "forbidden"}
		case err != nil:
			in.Gaps[source] = diagnose.Gap{Cause: err.Error()}
		}
	}
	return in, context.Cause(ctx)
}

// CRDs returns those of Petiole's CRDs that are installed.
func CRDs[T any](ctx context.Context, client *kube.Client) (found []*T, err error) {
	gvr := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	crds := kube.NewResource[T](client, gvr)
	for _, name := range doctor.CRDNames() {
		if crd, err := crds.Get(ctx, api.Key{Name: name}); err == nil {
			found = append(found, crd)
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

// review is a SubjectAccessReview. The API server takes and returns it without a name, and kube takes no
// answer that lacks one.
type review struct {
	authorizationv1.SubjectAccessReview
}

func (r *review) UnmarshalJSON(data []byte) error {
	defer r.SetName("review")
	return json.Unmarshal(data, &r.SubjectAccessReview)
}

// MayAccess asks the API server itself, so that it does not matter which roles grant a service account's right.
func MayAccess(ctx context.Context, client *kube.Client, account api.Key, access authorizationv1.ResourceAttributes) (bool, error) {
	version := authorizationv1.SchemeGroupVersion
	reviews := kube.NewResource[review](client, version.WithResource("subjectaccessreviews"))
	answer, err := reviews.Create(ctx, &review{authorizationv1.SubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: version.String(), Kind: "SubjectAccessReview"},
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: doctor.User(account), ResourceAttributes: &access,
			Groups: []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + account.Namespace},
		},
	}})
	return err == nil && answer.Status.Allowed, err
}

func denied(ctx context.Context, client *kube.Client, rights []doctor.Right) ([]doctor.Right, error) {
	const atOnce = 16
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	refused := make([]doctor.Right, len(rights))
	for i, right := range rights {
		group.Go(async.Guarded(func() error {
			allowed, err := MayAccess(ctx, client, right.Account, right.ResourceAttributes)
			if !allowed {
				refused[i] = right
			}
			return err
		}))
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(refused, func(right doctor.Right) bool { return right.Verb == "" }), nil
}
