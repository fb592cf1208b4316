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
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/pkg/kube"
)

const maxReleaseBytes = 64 << 20

// releaseRecord is the Secret in which Helm keeps one revision.
type releaseRecord struct {
	metav1.ObjectMeta `json:"metadata"`
	Data              struct {
		Release []byte `json:"release"`
	} `json:"data"`
}

func (r *release) load(ctx context.Context, client *kube.Client) error {
	var records []releaseRecord
	// Flux keeps the records beside the HelmRelease by default.
	for _, namespace := range []string{r.Namespace, r.flux.Namespace} {
		if namespace == "" || len(records) > 0 {
			continue
		}
		var err error
		records, err = list[releaseRecord](ctx, client, secretKind, kube.Selector{Namespace: namespace, Labels: "owner=helm,name=" + r.Name})
		if apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
			r.unreadable = err
			return nil
		}
		if err != nil {
			return err
		}
	}
	if len(records) == 0 {
		r.unreadable = errors.New("no Secret holds its record")
		return nil
	}
	revision := func(record releaseRecord) int { n, _ := strconv.Atoi(record.Labels["version"]); return n }
	latest := slices.MaxFunc(records, func(a, b releaseRecord) int { return cmp.Compare(revision(a), revision(b)) })
	r.uninstalled = latest.Labels["status"] == "uninstalled"
	// The record holds the release's values, so the cause is not quoted.
	if r.decode(latest.Data.Release) != nil {
		r.unreadable = fmt.Errorf("%s is not a record of Helm 3 or 4", secretKind.of(&latest.ObjectMeta))
	}
	return nil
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
