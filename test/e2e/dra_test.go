//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// This runs on every kind of lab. test/dra has the rest.
func TestDRAIsServedOrStatusSaysWhyNot(t *testing.T) {
	s := cluster.Parallel(t)
	reason, words := api.ReasonDevicesFound, ""
	if !s.HasCDI() {
		reason, words = api.ReasonDRAUnavailable, "DRA needs CDI"
	} else if !s.HasDRA() {
		reason, words = api.ReasonDRAUnavailable, "Kubernetes 1.34"
	}
	s.Configure(s.Namespace, 1, lab.Echo("stick"), lab.WithDRA)
	s.AgentStatuses().Wait(s.Node, "to say "+string(reason), func(status *api.AgentStatus) bool {
		return slices.ContainsFunc(status.Status.Configurations, func(report api.ConfigurationReport) bool {
			return report.Namespace == s.Namespace && report.Reason == reason && strings.Contains(report.Message, words)
		})
	})
	if s.HasDRA() && reason == api.ReasonDevicesFound {
		s.WaitSlots(s.Namespace+"/"+s.Namespace+"/"+s.Node, 1)
	} else if s.HasDRA() {
		s.WaitSlots(s.Namespace+"/"+s.Namespace+"/"+s.Node, 0)
	}
}
