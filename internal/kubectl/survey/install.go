package survey

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/doctor"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Install reads what checkup examines. namespace is the one to fall back on.
func Install(ctx context.Context, client *kube.Client, config *rest.Config, namespace string) (*doctor.Install, error) {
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
	note := func(source diagnose.Source, err error) error {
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
	}
	namespaces, rights := in.Namespaces(), in.Rights()
	return in, together(ctx,
		func(ctx context.Context) (err error) {
			in.Kubernetes, err = serverVersion(ctx, config)
			return note(doctor.ServerVersion, err)
		},
		func(ctx context.Context) (err error) {
			in.CRDs, err = definitions(ctx, client)
			return note(doctor.CRDs, err)
		},
		func(ctx context.Context) (err error) {
			in.Events, err = warnings(ctx, client, namespaces)
			return note(diagnose.Events, err)
		},
		func(ctx context.Context) (err error) {
			in.Denied, err = denied(ctx, client, rights)
			return note(doctor.Access, err)
		})
}

// serverVersion has a client of its own, since kube.Client knows only resources.
func serverVersion(ctx context.Context, config *rest.Config) (string, error) {
	const maxBytes, patience = 64 << 10, 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return "", err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("version").String(), nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the answer is %s", response.Status)
	}
	var info struct{ GitVersion string }
	err = json.NewDecoder(io.LimitReader(response.Body, maxBytes)).Decode(&info)
	return info.GitVersion, err
}

func definitions(ctx context.Context, client *kube.Client) (found []doctor.CRD, err error) {
	crds := kube.NewResource[doctor.CRD](client, schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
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
