package survey

import (
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/doctor"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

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
		group.Go(func() error {
			allowed, err := MayAccess(ctx, client, right.Account, right.ResourceAttributes)
			if !allowed {
				refused[i] = right
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(refused, func(right doctor.Right) bool { return right.Verb == "" }), nil
}
