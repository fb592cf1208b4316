package migrate

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	releaseName      = "meta.helm.sh/release-name"
	releaseNamespace = "meta.helm.sh/release-namespace"
	// keepAnnotation on the live object stops an upgrade from deleting it. An uninstall looks for it
	// in the stored manifest instead.
	keepAnnotation = "helm.sh/resource-policy"
	fluxRelease    = "helm.toolkit.fluxcd.io"
	fluxKustomize  = "kustomize.toolkit.fluxcd.io"
)

// release is a Helm release of Akri, as Helm has stored it.
type release struct {
	api.Key
	// flux names the HelmRelease that manages it, if one does.
	flux api.Key
	// unreadable says why the rest is not known.
	unreadable error

	chart, version string
	deleteHook     bool
	// uninstalled is true if only its history is left.
	uninstalled bool
	// renders has what an uninstall would delete.
	renders map[objectID]bool
}

func releaseKey(meta *metav1.ObjectMeta) api.Key {
	return api.Key{Namespace: meta.Annotations[releaseNamespace], Name: meta.Annotations[releaseName]}
}

func fluxOwner(meta *metav1.ObjectMeta, domain string) api.Key {
	return api.Key{Namespace: meta.Labels[domain+"/namespace"], Name: meta.Labels[domain+"/name"]}
}

func (c *cluster) releaseOf(meta *metav1.ObjectMeta) *release {
	for _, r := range c.releases {
		if r.Key == releaseKey(meta) {
			return r
		}
	}
	return nil
}

// isUmbrella is true if Akri's chart is only a part of the release, whose other parts must stay.
func (r *release) isUmbrella() bool { return r.unreadable == nil && !isAkrisChart(r.chart) }

func isAkrisChart(name string) bool { return name == "akri" || name == "akri-dev" }

// mayRender is true if an upgrade or an uninstall of the release could delete the Configuration.
func (r *release) mayRender(config *configuration) bool {
	return r != nil && r.Key == releaseKey(&config.Meta) && (r.unreadable != nil || r.renders[configurationKind.id(&config.Meta)])
}

// externalHandlers returns the release's DaemonSets that Petiole does not replace.
func (r *release) externalHandlers() (objects []objectID) {
	replaced := []string{akriDaemonSet}
	for _, handler := range []string{"udev", "onvif", "opcua", "debug-echo"} {
		replaced = append(replaced, "akri-"+handler+"-discovery-daemonset")
	}
	for object := range r.renders {
		if object.kind == daemonSetKind.name && !r.isUmbrella() && !slices.Contains(replaced, object.Name) {
			objects = append(objects, object)
		}
	}
	return objects
}

// rendered returns the Configurations that removing a release may delete.
func (c *cluster) rendered(r *release) (keys []api.Key) {
	for _, config := range c.configurations {
		if r.mayRender(config) {
			keys = append(keys, keyOf(&config.Meta))
		}
	}
	return keys
}

// owns is true if removing Akri's release may delete the Configuration.
func (c *cluster) owns(config *configuration) bool {
	return c.releaseOf(&config.Meta).mayRender(config)
}

// readReleases finds those that run Akri, or were made from its chart. Other releases are left alone.
func (c *cluster) readReleases(ctx context.Context, client *kube.Client) error {
	seen := map[api.Key]bool{}
	consider := func(meta *metav1.ObjectMeta, runsAkri bool) error {
		r := &release{Key: releaseKey(meta), flux: fluxOwner(meta, fluxRelease)}
		if r.Name == "" || seen[r.Key] {
			return nil
		}
		seen[r.Key] = true
		if err := r.load(ctx, client); err != nil {
			return err
		}
		if !r.uninstalled && (runsAkri || isAkrisChart(r.chart)) {
			c.releases = append(c.releases, r)
		}
		return nil
	}
	for _, name := range []string{akriAgent, akriController} {
		if w := c.workloads[name]; w != nil {
			if err := consider(&w.ObjectMeta, true); err != nil {
				return err
			}
		}
	}
	for _, config := range c.configurations {
		if err := consider(&config.Meta, false); err != nil {
			return err
		}
	}
	if w := c.workloads[petioleController]; w != nil && releaseKey(&w.ObjectMeta).Name != "" {
		c.ours = &release{Key: releaseKey(&w.ObjectMeta), flux: fluxOwner(&w.ObjectMeta, fluxRelease)}
		return c.ours.load(ctx, client)
	}
	return nil
}

// detachingValues are the values of Akri's chart that the release has yet to be upgraded with.
func (c *cluster) detachingValues(r *release) (values []string) {
	w := c.workloads[akriController]
	controls := c.runs(akriController) && w != nil && c.releaseOf(&w.ObjectMeta) == r
	// Where the record does not tell what is Akri's, only the controller shows whether the upgrade was made.
	contentUnknown := r.unreadable != nil || r.isUmbrella()
	if contentUnknown && !controls {
		return nil
	}
	if r.deleteHook || contentUnknown {
		values = append(values, "cleanupHook.enabled=false")
	}
	isWebhook := func(object objectID) bool { return object.kind == webhookKind.name }
	if contentUnknown || slices.ContainsFunc(slices.Collect(maps.Keys(r.renders)), isWebhook) {
		values = append(values, "webhookConfiguration.enabled=false")
	}
	if controls {
		values = append(values, "controller.enabled=false")
	}
	for _, config := range c.configurations {
		if r.mayRender(config) {
			handler := config.spec.DiscoveryHandler.Name
			if !isAkris(handler) {
				handler = "custom"
			}
			values = append(values, handler+".configuration.enabled=false")
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func (c *cluster) checkReleases(found *findings) {
	for _, r := range c.releases {
		about := "Helm release " + r.String()
		switch {
		case r.unreadable != nil:
			found.add(Warning, about,
				"cannot be checked (%v); with `helm get hooks` and `helm get manifest`, make sure that it has no pre-delete hook and no Configuration before you remove it", r.unreadable)
		case r.deleteHook:
			found.add(Warning, about, "has a pre-delete hook: removing the release now deletes every Configuration in every namespace")
		}
		if r.flux.Name != "" {
			found.add(Note, about,
				"is managed by Flux's HelmRelease %s: change its values there, set spec.uninstall.disableHooks to true, and keep spec.upgrade.crds at Skip", r.flux)
		}
	}
	for _, config := range c.configurations {
		about := configurationKind.of(&config.Meta)
		if c.owns(config) {
			found.add(Warning, about, "belongs to Akri's release %s, and would be deleted with it, even without hooks", releaseKey(&config.Meta))
		}
		if owner := fluxOwner(&config.Meta, fluxKustomize); owner.Name != "" && config.Meta.Annotations[fluxKustomize+"/prune"] != "disabled" {
			found.add(Note, about, "belongs to Flux's Kustomization %s: if that goes with Akri, move the Configuration out first", owner)
		}
	}
	for _, crd := range c.crds {
		about := crdKind.of(&crd.Meta)
		if r := c.releaseOf(&crd.Meta); r != nil && r.renders[crdKind.id(&crd.Meta)] {
			found.add(Blocker, about,
				"is a template of Akri's release %s, whose removal would delete it with all of its objects; take it out of the release", r.Key)
		}
		if owner := fluxOwner(&crd.Meta, fluxKustomize); owner.Name != "" {
			found.add(Warning, about, "belongs to Flux's Kustomization %s: upgrade it there, and annotate it with %s/prune: disabled", owner, fluxKustomize)
		}
	}
	for _, webhook := range c.webhooks {
		found.add(Warning, webhookKind.of(&webhook.Meta), "refuses Configurations that have a status, and all changes to them once its pod is gone")
	}
}

const maxReleaseBytes = 64 << 20

// load reads the Secret in which Helm keeps the latest revision.
func (r *release) load(ctx context.Context, client *kube.Client) error {
	from, labels := &lister{client: client}, "owner=helm,name="+r.Name
	var records []*corev1.Secret
	// Flux keeps the records beside the HelmRelease by default.
	for _, namespace := range []string{r.Namespace, r.flux.Namespace} {
		if namespace != "" && len(records) == 0 {
			records = list[corev1.Secret](ctx, from, secretKind, kube.Selector{Namespace: namespace, Labels: labels})
		}
	}
	if from.err != nil && !apierrors.IsForbidden(from.err) && !apierrors.IsBadRequest(from.err) {
		return from.err
	}
	if len(records) == 0 {
		r.unreadable = cmp.Or(from.err, errors.New("no Secret holds its record"))
		return nil
	}
	latest := slices.MaxFunc(records, func(a, b *corev1.Secret) int { return cmp.Compare(revision(a), revision(b)) })
	r.uninstalled = latest.Labels["status"] == "uninstalled"
	// The record holds the release's values, so the cause is not quoted.
	if r.decode(latest.Data["release"]) != nil {
		r.unreadable = fmt.Errorf("%s is not a record of Helm 3 or 4", secretKind.of(&latest.ObjectMeta))
	}
	return nil
}

func revision(record *corev1.Secret) int {
	n, _ := strconv.Atoi(record.Labels["version"]) // Without a number it counts as the oldest.
	return n
}

func (r *release) decode(encoded []byte) error {
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(encoded)))
	if err != nil {
		return err
	}
	var record struct {
		Chart struct {
			Metadata struct{ Name, Version string }
		}
		Manifest string
		Hooks    []struct{ Events []string }
	}
	if err := json.NewDecoder(io.LimitReader(unzipped, maxReleaseBytes)).Decode(&record); err != nil {
		return err
	}
	r.chart, r.version, r.renders = record.Chart.Metadata.Name, record.Chart.Metadata.Version, map[objectID]bool{}
	for _, hook := range record.Hooks {
		r.deleteHook = r.deleteHook || slices.Contains(hook.Events, "pre-delete")
	}
	documents := kubeyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(record.Manifest)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var object metav1.PartialObjectMetadata
		if err := cmp.Or(err, yaml.Unmarshal(document, &object)); err != nil {
			return err
		}
		if object.Kind == configurationKind.name {
			object.Namespace = cmp.Or(object.Namespace, r.Namespace)
		}
		if object.Annotations[keepAnnotation] != "keep" {
			r.renders[objectID{object.Kind, keyOf(&object.ObjectMeta)}] = true
		}
	}
}
