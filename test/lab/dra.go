//go:build e2e

package lab

import (
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// HasDRA reports whether the lab's Kubernetes has resource.k8s.io/v1.
func (s *Scenario) HasDRA() bool {
	s.t.Helper()
	_, err := s.Kube.ResourceV1().DeviceClasses().List(s.Context(), metav1.ListOptions{Limit: 1})
	if !apierrors.IsNotFound(err) {
		s.Must(err)
	}
	return err == nil
}

// NeedDRA skips the test on a lab that was asked to be too old for DRA. On any other, it must be there.
func (s *Scenario) NeedDRA() {
	s.t.Helper()
	if s.HasDRA() && s.HasCDI() {
		return
	}
	if os.Getenv("LAB_K8S")+os.Getenv("LAB_CONTAINERD") == "" {
		s.t.Fatal("the running lab cannot serve DRA: run hack/lab down")
	}
	s.t.Skip("NOT RUN: DRA needs Kubernetes 1.34 and containerd 2")
}

// WithDRA has a Configuration served through DRA.
func WithDRA(spec *api.ConfigurationSpec) { spec.Allocation = api.AllocationDRA }

// Claiming gives a pod's first container the devices of a ResourceClaimTemplate.
func Claiming(template string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		spec.ResourceClaims = append(spec.ResourceClaims, corev1.PodResourceClaim{Name: template, ResourceClaimTemplateName: &template})
		resources := &spec.Containers[0].Resources
		resources.Claims = append(resources.Claims, corev1.ResourceClaim{Name: template})
	}
}

// Slices returns the ResourceSlices of one pool.
func (s *Scenario) Slices(pool string) (found []resourcev1.ResourceSlice, err error) {
	list, err := s.Kube.ResourceV1().ResourceSlices().List(s.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, slice := range list.Items {
		if slice.Spec.Pool.Name == pool {
			found = append(found, slice)
		}
	}
	return found, nil
}

// WaitSlots returns a pool's slices once they have that many slots.
func (s *Scenario) WaitSlots(pool string, count int) (found []resourcev1.ResourceSlice) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%d slots in the pool %s", count, pool), func() (err error) {
		found, err = s.Slices(pool)
		slots := 0
		for _, slice := range found {
			slots += len(slice.Spec.Devices)
		}
		if err == nil && slots != count {
			err = fmt.Errorf("it has %d", slots)
		}
		return err
	})
	return found
}
