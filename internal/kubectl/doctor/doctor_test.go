package doctor_test

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/doctor"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// deployed returns the objects of these kinds in deploy/.
func deployed[T any](t *testing.T, kinds ...string) (objects []T) {
	top, _ := filepath.Glob("../../../deploy/*.yaml")
	crds, _ := filepath.Glob("../../../deploy/crds/*.yaml")
	for _, file := range append(top, crds...) {
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for document := range strings.SplitSeq(string(content), "\n---\n") {
			if slices.ContainsFunc(kinds, func(kind string) bool { return strings.Contains(document, "\nkind: "+kind+"\n") }) {
				var object T
				if err := yaml.Unmarshal([]byte(document), &object); err != nil {
					t.Fatal(err)
				}
				objects = append(objects, object)
			}
		}
	}
	return objects
}

func healthy(t *testing.T) *doctor.Install {
	in := &doctor.Install{
		Cluster: clustertest.Healthy(), Plugin: "v1", Kubernetes: "v1.30.2+k3s1",
		CRDs:       deployed[*doctor.CRD](t, "CustomResourceDefinition"),
		DaemonSets: deployed[appsv1.DaemonSet](t, "DaemonSet")[:1], // The agent's.
		Policies:   deployed[admissionv1.ValidatingAdmissionPolicy](t, "ValidatingAdmissionPolicy"),
		Bindings:   deployed[admissionv1.ValidatingAdmissionPolicyBinding](t, "ValidatingAdmissionPolicyBinding"),
	}
	in.Deployments = deployed[appsv1.Deployment](t, "Deployment")
	in.AgentStatuses[0].Status.Runtime = api.Runtime{Injection: api.InjectionCDI}
	in.SystemPods[0].Spec.Volumes = in.DaemonSets[0].Spec.Template.Spec.Volumes
	return in
}

func TestRightsAreThoseThatDeployGrants(t *testing.T) {
	var granted, checked []string
	for _, role := range deployed[rbacv1.Role](t, "Role", "ClusterRole") {
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					if role.Name == diagnose.AgentName || role.Name == diagnose.ControllerName {
						granted = append(granted, fmt.Sprintln(role.Name, role.Namespace, verb, rule.APIGroups[0], resource, strings.Join(rule.ResourceNames, ",")))
					}
				}
			}
		}
	}
	// With --namespaces they still list and watch the whole cluster.
	in := healthy(t)
	in.Configurations[0].Spec.Allocation = api.AllocationDRA
	for _, spec := range []*corev1.PodSpec{&in.DaemonSets[0].Spec.Template.Spec, &in.Deployments[0].Spec.Template.Spec} {
		spec.Containers[0].Args = append(spec.Containers[0].Args, "--namespaces=home")
	}
	for _, r := range in.Rights() {
		checked = append(checked, fmt.Sprintln(r.Account.Name, r.Namespace, r.Verb, r.Group, path.Join(r.Resource, r.Subresource), r.Name))
	}
	for _, right := range slices.Concat(granted, checked) {
		if slices.Contains(granted, right) != slices.Contains(checked, right) {
			t.Errorf("only one of deploy/ and rulesOf has: %s", right)
		}
	}
}

func TestOnlyDRANeedsItsRights(t *testing.T) {
	for _, right := range healthy(t).Rights() {
		if right.Group == "resource.k8s.io" || right.Resource == "nodes" && right.Subresource == "" && right.Verb == "patch" {
			t.Errorf("it checks %+v", right)
		}
	}
}

func TestExamine(t *testing.T) {
	type install = *doctor.Install
	stuckOn := func(volume string) func(install) {
		return func(in install) {
			in.SystemPods[0].Status, in.AgentStatuses = corev1.PodStatus{Phase: corev1.PodPending}, nil
			in.Events = []corev1.Event{{Type: "Warning", Reason: "FailedMount", Message: `SetUp failed for volume "` + volume + `" : no directory`}}
		}
	}
	second := func(in install) { in.Nodes = append(in.Nodes, clustertest.Node("far")) }
	dra := func(in install) { clustertest.UseDRA(in.Cluster) }
	older := func(in install) {
		in.Policies = slices.DeleteFunc(in.Policies, func(p admissionv1.ValidatingAdmissionPolicy) bool {
			return slices.Contains([]string{"petiole-agent-slices", "petiole-controller-dra", "petiole-capacity"}, p.Name)
		})
		in.DaemonSets[0].Spec.Template.Spec.Volumes = nil
	}
	tooOld := func(in install) { in.Gaps[diagnose.DeviceClasses] = diagnose.Gap{Cause: diagnose.NotServed} }
	for name, c := range map[string]struct {
		harm func(install)
		// want has the start of each finding that is not OK.
		want []string
	}{
		"healthy": {func(install) {}, nil},
		"Akri's CRDs": {func(in install) {
			in.CRDs = in.CRDs[1:]
			for _, crd := range in.CRDs {
				delete(crd.Spec.Versions[0].Schema.Root.Properties, "status")
			}
		}, []string{"Failed crds Akri's old CRDs", "Failed crds Not installed: agentstatuses.akri.sh."}},
		"older CRD": {func(in install) {
			delete(in.CRDs[1].Spec.Versions[0].Schema.Root.Properties["spec"].Properties, "minDevices")
		}, []string{"Warning crds configurations.akri.sh is older than this plugin, and drops spec.minDevices."}},
		"petiole-replug elsewhere": {func(in install) { in.ReplugPods = []corev1.Pod{{Spec: corev1.PodSpec{NodeName: "far"}}} }, []string{
			"Warning replug On edge: there is no pod of petiole-replug",
		}},
		"petiole-replug down": {func(in install) { in.ReplugPods = []corev1.Pod{{Spec: corev1.PodSpec{NodeName: "edge"}}} }, []string{"Warning replug On edge: pod "}},
		"petiole-replug runs": {func(in install) { in.ReplugPods = in.SystemPods[:1] }, nil},
		"bare node":           {second, []string{"Warning agents On far: there is no agent"}},
		"Windows node":        {func(in install) { second(in); in.Nodes[1].Labels[corev1.LabelOSStable] = "windows" }, nil},
		"hostPath": {stuckOn("pod-resources"), []string{
			"Failed agents On edge: the agent cannot use a directory", "Failed kubelet-paths On edge: pod petiole-agent-edge is stuck on a hostPath mount", "Unknown cdi",
		}},
		"another mount": {stuckOn("kube-api-access"), []string{"Failed agents On edge: the agent does not work: pod petiole-system/petiole-agent-edge does not run: SetUp failed", "Unknown kubelet-paths", "Unknown cdi"}},
		"no socket": {func(in install) { in.AgentStatuses[0].Status.Conditions[0].Status = metav1.ConditionFalse }, []string{
			"Failed agents", "Failed kubelet-paths On edge: the agent cannot reach the kubelet through /var/lib/kubelet/device-plugins and /var/lib/kubelet/pod-resources",
		}},
		"Pod Security": {func(in install) {
			in.DaemonSets[0].Status.DesiredNumberScheduled, in.Events = 2, []corev1.Event{{Type: "Warning", Message: "violates PodSecurity"}}
		}, []string{"Failed agents DaemonSet petiole-system/petiole-agent gets no pods: violates PodSecurity"}},
		"not installed": {func(in install) { in.DaemonSets, in.Deployments, in.SystemPods = nil, nil, nil }, []string{
			"Failed agents No DaemonSet", "Unknown kubelet-paths", "Warning controller It is not installed", "Unknown rbac", "Unknown policies",
		}},
		"no controller": {func(in install) { in.SystemPods = in.SystemPods[:1] }, []string{"Warning controller It has no pod"}},
		"needed controller": {func(in install) {
			in.SystemPods, in.Configurations[0].Spec.AllowedNamespaces = in.SystemPods[:1], []string{"a"}
		}, []string{"Failed controller It has no pod", "Warning configurations A fault in 1 of 1: home/zigbee"}},
		"namespaces differ": {func(in install) { in.SystemPods[0].Spec.Containers[0].Args = []string{"--namespaces=home"} }, []string{"Warning controller Its --namespaces differs"}},
		"denied":            {func(in install) { in.Denied = in.Rights()[2:3] }, []string{"Failed rbac Service account petiole-system/petiole-agent may not patch configurations/status."}},
		"moved namespace":   {func(in install) { in.DaemonSets[0].Namespace = "edge" }, []string{"Warning policies No admission policy holds service account edge/petiole-agent"}},
		"audit only":        {func(in install) { in.Bindings[0].Spec.ValidationActions = nil }, []string{"Warning policies No admission policy holds service account petiole-system/petiole-agent to its own node's agentstatuses."}},
		"no policies":       {func(in install) { in.Policies = nil }, []string{"Warning policies No admission", "Warning policies The admission policy petiole-tenants"}},
		"no rules": {func(in install) {
			c := &in.Configurations[0]
			c.Spec.AllowedNamespaces = []string{"a"}
			c.Status.Conditions = []metav1.Condition{{Type: api.ConditionRestricted, Status: metav1.ConditionFalse, Reason: "PolicyMissing", Message: "no account", ObservedGeneration: 1}}
		}, []string{"Failed policies spec.allowedNamespaces of home/zigbee is not in force: no account", "Warning configurations"}},
		"no reports": {func(in install) {
			in.AgentStatuses, in.Gaps[diagnose.AgentStatuses] = nil, diagnose.Gap{Cause: "not served"}
		}, []string{"Unknown agents Their pods run, but their reports could not be read (not served).", "Unknown kubelet-paths", "Unknown cdi"}},
		"no CDI": {func(in install) {
			in.AgentStatuses[0].Status.Runtime = api.Runtime{Injection: api.InjectionDeviceNodes, Message: "containerd has CDI from 1.7 on"}
		}, []string{"Warning cdi On edge: containers get their devices without CDI: containerd has CDI from 1.7 on."}},
		"old Kubernetes": {func(in install) { in.Kubernetes = "v1.29.9-eks" }, []string{"Failed versions Kubernetes is v1.29.9-eks"}},
		"other plugin":   {func(in install) { in.Plugin = "v2" }, []string{"Warning versions The agents are v1, and this plugin is v2."}},
		"other image":    {func(in install) { in.Deployments[0].Spec.Template.Spec.Containers[0].Image = "old" }, []string{"Warning versions The agent and the controller"}},
		"mixed agents": {func(in install) {
			second(in)
			in.SystemPods, in.AgentStatuses = append(in.SystemPods, clustertest.Pod(diagnose.AgentName, "far")), append(in.AgentStatuses, in.AgentStatuses[0])
			in.AgentStatuses[1].Name, in.AgentStatuses[1].Status.Version = "far", "v0"
		}, []string{"Warning versions The agents differ: v0 (far), v1 (edge)."}},
		"Akri": {func(in install) {
			in.AkriPods = []corev1.Pod{clustertest.Pod(doctor.AkriAgent, "edge"), clustertest.Pod(doctor.AkriAgent, "far"), clustertest.Pod(doctor.AkriController, "far")}
			in.Webhooks = []admissionv1.ValidatingWebhookConfiguration{{ObjectMeta: metav1.ObjectMeta{Name: "akri-webhook-configuration"}, Webhooks: []admissionv1.ValidatingWebhook{{
				Rules: []admissionv1.RuleWithOperations{{Rule: admissionv1.Rule{APIGroups: []string{"akri.sh"}}}},
			}}}}
		}, []string{"Failed akri Akri's agent and Petiole's are both on edge", "Warning akri Akri's agent is still on far", "Failed akri Akri's controller", "Warning akri Akri's webhook"}},
		"DRA":              {dra, nil},
		"DRA not used":     {func(in install) { older(in); tooOld(in) }, nil},
		"DRA, old cluster": {func(in install) { dra(in); tooOld(in) }, []string{"Failed dra Configuration home/zigbee cannot be served"}},
		"DRA, older install": {func(in install) { dra(in); older(in) }, []string{
			"Failed dra The agent lacks the volume", "Warning policies No admission policy holds service account petiole-system/petiole-agent to its own ResourceSlices",
			"Warning policies No admission policy holds service account petiole-system/petiole-controller", "Warning policies The admission policy petiole-capacity",
		}},
		"DRA unavailable": {func(in install) {
			dra(in)
			report := &in.AgentStatuses[0].Status.Configurations[0]
			report.Reason, report.Message = api.ReasonDRAUnavailable, "DRA needs CDI"
		}, []string{"Failed dra On edge: DRA needs CDI.", "Warning configurations"}},
		"DRA, no controller": {func(in install) { dra(in); in.SystemPods = in.SystemPods[:1] }, []string{"Failed controller", "Warning configurations"}},
		"unread":             {func(in install) { in.CRDs, in.Gaps[doctor.CRDs] = nil, diagnose.Gap{Cause: "forbidden"} }, []string{"Unknown crds Could not read CRDs (forbidden)."}},
	} {
		t.Run(name, func(t *testing.T) {
			in := healthy(t)
			c.harm(in)
			var got []string
			for _, f := range in.Examine() {
				if f.State != doctor.OK {
					got = append(got, fmt.Sprint(f.State, " ", f.Check, " ", f.Message))
				}
			}
			if !slices.EqualFunc(got, c.want, strings.HasPrefix) {
				t.Errorf("got %q\nwant %q", got, c.want)
			}
		})
	}
}
