package doctor

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
)

const oldestKubernetes = "1.30"

func (in *Install) versions() (found results) {
	if server, err := version.ParseGeneric(in.Kubernetes); err == nil && server.LessThan(version.MustParseGeneric(oldestKubernetes)) {
		found.add(Failed, "Upgrade Kubernetes.", "Kubernetes is %s, and Petiole needs %s or later.", in.Kubernetes, oldestKubernetes)
	}
	nodes := map[string][]string{}
	for _, agent := range in.Agents() {
		if agent.Status != nil && agent.Trouble == "" {
			nodes[agent.Status.Status.Version] = append(nodes[agent.Status.Status.Version], agent.Name)
		}
	}
	agents := slices.Sorted(maps.Keys(nodes))
	switch {
	case len(agents) > 1:
		for i, name := range agents {
			agents[i] += " (" + diagnose.Some(nodes[name]) + ")"
		}
		found.add(Warning, "If no upgrade is under way, see why the DaemonSet's rollout has stopped.", "The agents differ: %s.", strings.Join(agents, ", "))
	case len(agents) == 1 && agents[0] != in.Plugin:
		found.add(Warning, "Use the plugin of the agents' release.", "The agents are %s, and this plugin is %s.", agents[0], in.Plugin)
	}
	var images []string
	for _, w := range in.workloads() {
		for _, container := range w.spec.Containers {
			if container.Name == "agent" || container.Name == "controller" {
				images = append(images, container.Image)
			}
		}
	}
	images = slices.Compact(slices.Sorted(slices.Values(images)))
	if len(images) > 1 {
		found.add(Warning, "Give both the same image.", "The agent and the controller have different images: %s.", diagnose.Some(images))
	}
	if len(agents) == 0 {
		return found.orOK("Kubernetes %s, plugin %s; no agent's is known.", in.Kubernetes, in.Plugin)
	}
	return found.orOK("Kubernetes %s; agents and plugin %s.", in.Kubernetes, in.Plugin)
}
