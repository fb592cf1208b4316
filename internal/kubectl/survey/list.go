package survey

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// list is one kind of object in a Survey.
type list interface {
	plural() string
	load(ctx context.Context) error
	watch(ctx context.Context, changed async.Signal)
	// publish needs the Survey's lock.
	publish(gaps map[diagnose.Source]diagnose.Gap)
}

// plan says how to read a list.
type plan struct {
	source   diagnose.Source
	gvr      schema.GroupVersionResource
	selector kube.Selector
	// fallback is the namespace to read if the user may not read all.
	fallback string
	// needed makes it an error if the list cannot be read. needsCRD does so only if its CRD is missing.
	needed, needsCRD bool
	// optional makes a gap of any error that the API server answers with.
	optional bool
}

type object[T any] interface {
	*T
	metav1.Object
}

type listOf[T any, P object[T]] struct {
	plan
	survey *Survey
	into   *[]T

	// The Survey's lock guards these.
	objects map[api.Key]T
	// undecodable has the objects that are left out. A list does not name them, so its error is under the zero key.
	undecodable map[api.Key]error
	// gap is what the user may not read.
	gap      *diagnose.Gap
	readable *kube.Selector
}

func add[T any, P object[T]](s *Survey, into *[]T, p plan) {
	s.lists = append(s.lists, &listOf[T, P]{plan: p, survey: s, into: into})
}

func (l *listOf[T, P]) plural() string { return l.gvr.Resource }

func (l *listOf[T, P]) load(ctx context.Context) error {
	resource, selector := kube.NewResource[T](l.survey.client, l.gvr), l.selector
	var gap *diagnose.Gap
	objects, err := resource.List(ctx, selector)
	if apierrors.IsForbidden(err) && l.fallback != "" {
		selector.Namespace, gap = l.fallback, &diagnose.Gap{Namespace: l.fallback, Cause: "forbidden"}
		objects, err = resource.List(ctx, selector)
	}
	readable, undecodable := &selector, map[api.Key]error{}
	switch {
	case err == nil:
	case apierrors.IsNotFound(err) && (l.needed || l.needsCRD):
		return fmt.Errorf("the CRD %s is not installed in this cluster; run kubectl petiole doctor", l.gvr.GroupResource())
	case len(objects) > 0:
		undecodable[api.Key{}] = err
	case apierrors.IsNotFound(err):
		gap, readable = &diagnose.Gap{Cause: diagnose.NotServed}, nil
	case apierrors.IsForbidden(err) && !l.needed:
		gap, readable = &diagnose.Gap{Cause: "forbidden"}, nil
	case kube.IsUnanswered(err):
		return err
	case l.optional:
		gap, readable = &diagnose.Gap{Cause: err.Error()}, nil
	default:
		return fmt.Errorf("cannot list %s: %w", l.source, err)
	}
	l.survey.mu.Lock()
	defer l.survey.mu.Unlock()
	l.objects, l.undecodable, l.gap, l.readable = map[api.Key]T{}, undecodable, gap, readable
	for i := range objects {
		meta := P(&objects[i])
		l.objects[api.Key{Namespace: meta.GetNamespace(), Name: meta.GetName()}] = objects[i]
	}
	return nil
}

func (l *listOf[T, P]) watch(ctx context.Context, changed async.Signal) {
	l.survey.mu.Lock()
	selector, gap := l.readable, l.gap
	l.survey.mu.Unlock()
	if selector == nil {
		return
	}
	kube.NewResource[T](l.survey.client, l.gvr).Watch(ctx, *selector, func(event kube.Event[T]) {
		l.survey.mu.Lock()
		defer l.survey.mu.Unlock()
		items := []kube.Item[T]{event.Item}
		if event.Kind == kube.Restarted {
			items = event.Snapshot
			l.objects, l.undecodable, l.gap = map[api.Key]T{}, map[api.Key]error{}, gap
		}
		for _, item := range items {
			key := api.Key{Namespace: item.Meta.Namespace, Name: item.Meta.Name}
			delete(l.objects, key)
			delete(l.undecodable, key)
			switch {
			case event.Kind == kube.Deleted:
			case item.Object == nil:
				l.undecodable[key] = item.Err
			default:
				l.objects[key] = *item.Object
			}
		}
		changed.Raise()
	})
}

func (l *listOf[T, P]) publish(gaps map[diagnose.Source]diagnose.Gap) {
	*l.into = make([]T, 0, len(l.objects))
	for _, key := range slices.SortedFunc(maps.Keys(l.objects), api.Key.Compare) {
		*l.into = append(*l.into, l.objects[key])
	}
	if len(l.undecodable) > 0 {
		first := slices.MinFunc(slices.Collect(maps.Keys(l.undecodable)), api.Key.Compare)
		gaps[l.source] = diagnose.Gap{Cause: l.undecodable[first].Error()}
	} else if l.gap != nil {
		gaps[l.source] = *l.gap
	}
}
