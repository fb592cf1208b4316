//go:build e2e

package chaos

import (
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

// leakedAfter outlasts the two minutes after which an agent frees a ResourceClaim that the kubelet has forgotten.
const leakedAfter = 150 * time.Second

// fill ends the pods of all kinds. Then each kind must run as many pods at once as it has slots, by their own records.
func (w *world) fill(prefix string, limit time.Duration) error {
	client, ours := w.s.Kube.CoreV1().Pods(w.s.Namespace), metav1.ListOptions{LabelSelector: kindLabel}
	w.s.Must(client.DeleteCollection(w.s.Context(), metav1.DeleteOptions{}, ours))
	err := within(lab.Patience, func() error {
		pods, err := client.List(w.s.Context(), ours)
		if err == nil && len(pods.Items) > 0 {
			return fmt.Errorf("pod %s does not end", pods.Items[0].Name)
		}
		return err
	})
	if err != nil {
		return err
	}
	// Those that stay would keep the churn waiting for their lifetime.
	defer func() { w.s.Must(client.DeleteCollection(w.s.Context(), metav1.DeleteOptions{}, ours)) }()
	created := 0
	return within(limit, func() error {
		pods, err := client.List(w.s.Context(), ours)
		if err != nil {
			return err
		}
		missing := map[string]int{}
		for _, k := range w.allKinds() {
			missing[k.name] = k.slots()
		}
		for _, pod := range pods.Items {
			if !ended(&pod) { // A refused pod is replaced here, and judged with the others.
				missing[pod.Labels[kindLabel]]--
			}
		}
		for _, k := range w.allKinds() {
			for range missing[k.name] {
				created++
				w.s.Must(w.createPod(w.s.Context(), w.newPod(fmt.Sprint(prefix, k.name, "-", created), k, forever)))
			}
		}
		return w.full(w.records(prefix))
	})
}

func (w *world) full(records []record) (err error) {
	for _, k := range w.allKinds() {
		most := 0
		reached := func(r record) bool {
			return r.kind == k.name && r.given != nothing && slices.ContainsFunc(r.readings, func(one reading) bool { return one.name == r.given })
		}
		for _, group := range together(only(records, reached)) {
			most = max(most, len(group))
		}
		if most < k.slots() {
			err = errors.Join(err, fmt.Errorf("%s has %d slots, but only %d pods could use them at once", k.name, k.slots(), most))
		}
	}
	return err
}
