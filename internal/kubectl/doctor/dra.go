package doctor

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

const (
	capacityPolicy = "petiole-capacity"
	registryVolume = "plugins-registry"
	claimStatus    = "resourceclaims/status"
)

// dra says nothing unless a Configuration uses it.
func (in *Install) dra() (found results) {
	configs := slices.DeleteFunc(slices.Clone(in.Configurations), func(c api.Configuration) bool { return !c.Spec.UsesDRA() })
	if len(configs) == 0 {
		return nil
	}
	if in.Gaps[diagnose.DeviceClasses].Cause == diagnose.NotServed {
		found.add(Failed, "", "Configuration %s cannot be served: %s.", configs[0].Key(), pool.TooOld)
		return found
	}
	for _, w := range in.workloads() {
		if w.name == diagnose.AgentName && !slices.ContainsFunc(w.spec.Volumes, func(v corev1.Volume) bool { return v.Name == registryVolume }) {
			found.add(Failed, "Apply this release's DaemonSet.",
				"The agent lacks the volume %s, through which the kubelet finds a driver.", registryVolume)
		}
	}
	for _, agent := range in.Agents() {
		if agent.Status == nil || agent.Trouble != "" {
			continue
		}
		reports := agent.Status.Status.Configurations
		if at := slices.IndexFunc(reports, func(r api.ConfigurationReport) bool { return r.Reason == api.ReasonDRAUnavailable }); at >= 0 {
			found.addNode(agent.Name, reports[at].Message, Failed, reports[at].Message,
				"DRA needs a runtime with CDI, and the kubelet's plugins_registry directory as the agent's volume "+registryVolume+
					" (the chart's agent.host.kubeletPluginsRegistry). A Configuration's nodeSelector can leave a node out.")
		}
	}
	limits := ""
	if serves, known := in.ServesLimits(&configs[0]); serves {
		limits = " Pods may also ask in resources.limits."
	} else if known {
		limits = " Pods must ask in resourceClaims, since the cluster lacks the feature DRAExtendedResource."
	}
	return found.orOK("It is used by %s.%s", text.Count(len(configs), "Configuration"), limits)
}

// draPolicies adds to the check of the policies what matters only with DRA.
func (in *Install) draPolicies(enforced []admissionv1.ValidatingAdmissionPolicy, next string, found *results) {
	for _, w := range in.workloads() {
		if len(unguarded(enforced, w.account, "resourceslices")) > 0 {
			found.add(Warning, next, "No admission policy holds service account %s to its own ResourceSlices.", w.account)
		}
	}
	guardsClaims := func(name string) bool {
		return slices.ContainsFunc(enforced, func(policy admissionv1.ValidatingAdmissionPolicy) bool {
			return policy.Name == name && covers(policy, claimStatus)
		})
	}
	if !guardsClaims(capacityPolicy) {
		found.add(Warning, next, "The admission policy %s is not in force, so pods that share a ResourceClaim can exceed a capacity.", capacityPolicy)
	}
	restricted := slices.ContainsFunc(in.Configurations, func(c api.Configuration) bool { return c.Spec.UsesDRA() && tenancy.IsRestricted(&c) })
	if restricted && !guardsClaims(tenancy.Name) {
		found.add(Warning, next, "The admission policy %s does not cover ResourceClaims, so a pod of any namespace can keep a slot from the others.",
			tenancy.Name)
	}
}
