//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// slicePace keeps the plugs below the rate at which the agent rewrites the slice of a flapping device.
const slicePace = 2 * time.Second

// TestPlugToSlice times the DaemonSet's agent, from the call that adds a loop device to a watch's event.
func TestPlugToSlice(t *testing.T) {
	s := cluster.Serial(t)
	s.NeedDRA()
	loop, name := s.BenchLoop(), pool.Name(api.Key{Namespace: s.Namespace, Name: s.Namespace}, s.Node)
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()), lab.WithDRA)
	loop.Plug()
	s.WaitSlots(name, 1)
	var times []time.Duration
	for range 30 {
		loop.Unplug()
		s.WaitSlots(name, 0)
		changes, err := s.Kube.ResourceV1().ResourceSlices().Watch(s.Context(), metav1.ListOptions{ResourceVersion: "0"})
		s.Must(err)
		time.Sleep(slicePace)
		began := time.Now()
		loop.Plug()
		awaitSlice(s, changes, name)
		times = append(times, time.Since(began))
		changes.Stop()
	}
	results.addLatency(petiole, "DRA: plug to the ResourceSlice", times, 50, none)
}

func awaitSlice(s *lab.Scenario, changes watch.Interface, name string) {
	for event := range changes.ResultChan() {
		if slice, is := event.Object.(*resourcev1.ResourceSlice); is && event.Type == watch.Added && slice.Spec.Pool.Name == name {
			return
		}
	}
	s.Must(fmt.Errorf("the pool %s got no slice", name))
}
