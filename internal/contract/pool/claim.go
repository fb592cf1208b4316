package pool

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// ResourceClaim is as much of one as tells what the scheduler has given to whom.
type ResourceClaim struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Allocation struct {
			Devices struct {
				Results []Result `json:"results"`
			} `json:"devices"`
			NodeSelector *NodeSelector `json:"nodeSelector"`
		} `json:"allocation"`
		ReservedFor []Consumer `json:"reservedFor"`
	} `json:"status"`
}

// Result is one allocated slot.
type Result struct {
	// Request is <request>/<alternative> for a request with alternatives.
	Request     string `json:"request"`
	Driver      string `json:"driver"`
	Pool        string `json:"pool"`
	Slot        string `json:"device"`
	AdminAccess bool   `json:"adminAccess"`
}

// Consumer is a pod in the ResourceClaim's namespace.
type Consumer struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// ResourceClaims lets them be read.
func ResourceClaims(client *kube.Client) kube.Resource[ResourceClaim] {
	return kube.NewResource[ResourceClaim](client, API.WithResource("resourceclaims"))
}

// Results leaves out other drivers' devices.
func (c *ResourceClaim) Results() (ours []Result) {
	for _, result := range c.Status.Allocation.Devices.Results {
		if result.Driver == api.Driver {
			ours = append(ours, result)
		}
	}
	return ours
}

// IsReservedFor reports whether a pod may use the ResourceClaim.
func (c *ResourceClaim) IsReservedFor(pod types.UID) bool {
	return slices.ContainsFunc(c.Status.ReservedFor, func(consumer Consumer) bool { return consumer.UID == pod })
}
