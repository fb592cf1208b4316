package kube

import "slices"

// PodResourceClaim gives a ResourceClaim the name by which a pod's containers know it.
type PodResourceClaim struct {
	Name              string `json:"name"`
	ResourceClaimName string `json:"resourceClaimName,omitempty"`
}

// ContainerClaim gives a container the devices of a PodResourceClaim, or of one of its requests.
type ContainerClaim struct {
	Name    string `json:"name"`
	Request string `json:"request,omitempty"`
}

// ExtendedResourceClaim is the ResourceClaim that the scheduler makes for a pod's extended resources.
type ExtendedResourceClaim struct {
	ResourceClaimName string `json:"resourceClaimName"`
	RequestMappings   []struct {
		ContainerName string `json:"containerName"`
		RequestName   string `json:"requestName"`
	} `json:"requestMappings"`
}

// ContainersWith names the containers that get the devices of a ResourceClaim's request, or of any if request is empty.
func (p Pod) ContainersWith(resourceClaim, request string) (names []string) {
	if extended := p.Status.ExtendedResourceClaimStatus; extended != nil && extended.ResourceClaimName == resourceClaim {
		for _, mapping := range extended.RequestMappings {
			if (request == "" || mapping.RequestName == request) && !slices.Contains(names, mapping.ContainerName) {
				names = append(names, mapping.ContainerName)
			}
		}
		return names
	}
	known := slices.Concat(p.Spec.ResourceClaims, p.Status.ResourceClaimStatuses)
	matches := func(use ContainerClaim) bool {
		hasRequest := request == "" || use.Request == "" || use.Request == request
		return hasRequest && slices.Contains(known, PodResourceClaim{use.Name, resourceClaim})
	}
	for _, container := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		if slices.ContainsFunc(container.Resources.Claims, matches) {
			names = append(names, container.Name)
		}
	}
	return names
}
