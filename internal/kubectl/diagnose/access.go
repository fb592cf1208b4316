package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
)

// user is who a container runs as. It is not known where the image decides.
type user struct {
	known, root bool
	groups      []int64
}

func userOf(pod *corev1.Pod, name string) user {
	status := find(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s *corev1.ContainerStatus) bool {
		return s.Name == name
	})
	if status != nil && status.User != nil && status.User.Linux != nil { // Newer runtimes report it.
		linux := status.User.Linux
		return user{known: true, root: linux.UID == 0, groups: append([]int64{linux.GID}, linux.SupplementalGroups...)}
	}
	outer, inner := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{}), &corev1.SecurityContext{}
	container := find(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c *corev1.Container) bool { return c.Name == name })
	if container != nil {
		inner = cmp.Or(container.SecurityContext, inner)
	}
	u := user{groups: slices.Clone(outer.SupplementalGroups)}
	for _, group := range []*int64{cmp.Or(inner.RunAsGroup, outer.RunAsGroup), outer.FSGroup} {
		if group != nil {
			u.groups = append(u.groups, *group)
		}
	}
	if uid := cmp.Or(inner.RunAsUser, outer.RunAsUser); uid != nil {
		u.known, u.root = true, *uid == 0
	} else if nonRoot := cmp.Or(inner.RunAsNonRoot, outer.RunAsNonRoot); nonRoot != nil {
		u.known = *nonRoot
	}
	return u
}

func groupOf(d *Device) int64 {
	group, _ := strconv.ParseInt(d.Properties["DEVICE_GID"], 10, 64) // Anything but a number gives 0, which is root's.
	return group
}

// accessOf guesses the mode where an Instance has none: root's device files, such as /dev/fuse, are mostly open to all.
func accessOf(d *Device) FileAccess {
	usual := "0666"
	if groupOf(d) > 0 {
		usual = "0660"
	}
	return AccessByMode(cmp.Or(d.Mode, usual))
}

func (u user) mayOpen(d *Device) bool {
	access := accessOf(d)
	return u.root || access == OpenToAll || access == OpenToGroup && slices.Contains(u.groups, groupOf(d))
}

// withHostOwners returns those of a pod's devices whose files have the host's owner and mode in its containers.
func (c *Cluster) withHostOwners(pod *corev1.Pod, given []Device) []Device {
	return slices.DeleteFunc(slices.Clone(given), func(d Device) bool {
		if holder := find(d.Holders, func(h *Holder) bool { return h.Pod == keyOf(pod).String() }); holder != nil {
			return holder.cdi
		}
		return d.DeviceClass != "" || c.runtimeOf(pod.Spec.NodeName).Injection == api.InjectionCDI
	})
}

func (c *Cluster) runtimeOf(node string) api.Runtime {
	if status := find(c.AgentStatuses, func(s *api.AgentStatus) bool { return s.Name == node }); status != nil {
		return status.Status.Runtime
	}
	return api.Runtime{}
}

// cannotOpen finds a container whose user lacks access to its device. For one that runs, the state is only
// Unknown: the runtime or the image may give it further rights.
func (c *Cluster) cannotOpen(pod *corev1.Pod, given []Device, b *broken) Diagnosis {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if b != nil && b.name != container.Name {
			continue
		}
		u := userOf(pod, container.Name)
		denied := b != nil && strings.Contains(strings.ToLower(b.what), "permission denied")
		locked := find(given, func(d *Device) bool {
			uses := slices.ContainsFunc(d.Resources, func(name string) bool {
				return !container.Resources.Limits.Name(corev1.ResourceName(name), "").IsZero()
			})
			return uses && !u.mayOpen(d)
		})
		if locked == nil || !u.known && !denied {
			continue
		}
		reason, lacks := reasonMissingGroup, fmt.Sprintf("is not root and lacks group %d", groupOf(locked))
		if accessOf(locked) == OpenToRoot {
			reason, lacks = reasonRootOnly, "is not root"
		}
		cause := fmt.Sprintf("%s, so it cannot open %s: without CDI that keeps the host's group, %d, and mode, %s", lacks,
			cmp.Or(locked.Properties["UDEV_DEVNODE"], locked.Properties["DEVICE_PATH"], locked.Name), groupOf(locked), cmp.Or(locked.Mode, "usually 0660"))
		if b == nil {
			return verdict(Unknown, reason, "Container %s %s.", container.Name, cause).
				then("%s If the device opens already, nothing is wrong.", c.howToOpen(pod, locked))
		}
		return verdict(Failed, reason, "The %s. It %s.", b.what, cause).then("%s To confirm the cause: %s.", c.howToOpen(pod, locked), logs(pod, b))
	}
	return Diagnosis{State: OK}
}

func (c *Cluster) howToOpen(pod *corev1.Pod, d *Device) string {
	runtime := c.runtimeOf(pod.Spec.NodeName)
	if runtime.Injection == api.InjectionCDI {
		return fmt.Sprintf("The pod was admitted before %s used CDI, so replace it: %s.", pod.Spec.NodeName, replace(pod))
	}
	advice := fmt.Sprintf("In the pod's spec, %s. With CDI, as in containerd 2, any user can open it", accessOf(d).Advice(strconv.FormatInt(groupOf(d), 10)))
	if runtime.Message != "" {
		advice += fmt.Sprintf(" (on %s, %s)", pod.Spec.NodeName, runtime.Message)
	}
	return advice + "."
}

// FileAccess is who may read and write a device file that root owns. Without CDI, a container gets the host's owner and mode.
type FileAccess int

// From the widest to the narrowest.
const (
	OpenToAll FileAccess = iota
	OpenToGroup
	OpenToRoot
)

// AccessByMode takes a mode in octal. An unknown mode keeps nobody out. A file that nobody may write is judged by reading.
func AccessByMode(mode string) FileAccess {
	bits, err := strconv.ParseUint(mode, 8, 32)
	needed := bits >> 6 & 0o6
	switch {
	case err != nil || bits&needed == needed:
		return OpenToAll
	case bits>>3&needed == needed:
		return OpenToGroup
	}
	return OpenToRoot
}

// Advice says what a pod needs to open a file of this numeric group.
func (a FileAccess) Advice(group string) string {
	if a == OpenToGroup {
		return "add securityContext: {supplementalGroups: [" + group + "]}"
	}
	return "set securityContext: {runAsUser: 0}, or widen the file's mode with a udev rule on the host"
}
