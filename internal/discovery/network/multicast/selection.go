package multicast

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/details"
)

const (
	// Container networks are skipped by default: a pod could pose as a device there, and a node has hundreds.
	containerInterfaces = "veth* cali* lxc* cilium_* cni* flannel* docker* podman* kube-* nodelocaldns " +
		"vxlan* tunl* weave datapath antrea-* ovn-* ovs-* genev_sys_* azv* gke* virbr* br-????????????"
	maxPatterns = 100
)

// Selection is a choice of interfaces. The zero value has all but those of container networks.
type Selection struct{ patterns []string }

// Select reads the details key interfaces: names, or patterns such as eth*.
func Select(r *details.Reader, written []details.Text) Selection {
	var s Selection
	for i, item := range r.AtMost("interfaces", written, maxPatterns) {
		pattern := item.Word()
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" || strings.ContainsAny(pattern, "/ ,") {
			r.Failf(item.Position, "interfaces[%d] is %s; it must be one name such as eth0, or a pattern such as en*",
				i, details.Quote(item.Value))
		}
		s.patterns = append(s.patterns, pattern)
	}
	return s
}

// Has reports whether the interface is chosen.
func (s Selection) Has(name string) bool {
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // Select has checked it.
		return ok
	}
	if s.patterns != nil {
		return slices.ContainsFunc(s.patterns, matches)
	}
	for pattern := range strings.FieldsSeq(containerInterfaces) {
		if matches(pattern) {
			return false
		}
	}
	return true
}

func (s Selection) noInterfaceError() error {
	if s.patterns == nil {
		return fmt.Errorf("no network interface %s; those of container networks count only if named in interfaces", suitable)
	}
	return fmt.Errorf("no network interface named %s %s", details.Quote(strings.Join(s.patterns, " or ")), suitable)
}

const suitable = "is up with multicast and an address"
