package onvif

import (
	"errors"
	"maps"
	"slices"

	"github.com/petiole/petiole/pkg/api"
)

// LoginSource is where a login is written. Password has no name if the Configuration gives none.
type LoginSource struct{ Username, Password api.DiscoveryProperty }

// LoginSources tell, without reading a Secret, which discoveryProperties the handler takes a camera's login from.
type LoginSources struct {
	byUUID   map[string]LoginSource
	hasLists bool
}

// NewLoginSources indexes a Configuration's discoveryProperties.
func NewLoginSources(properties []api.DiscoveryProperty) LoginSources {
	byName := map[string]api.DiscoveryProperty{}
	for _, property := range properties {
		if property.ValueFrom != nil || len(property.Bytes()) > 0 {
			byName[property.Name] = property
		}
	}
	s := LoginSources{byUUID: map[string]LoginSource{}}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if uuid, password, ok := loginOwner(name); ok {
			s.byUUID[uuid] = LoginSource{Username: byName[name], Password: byName[password]}
		}
		s.hasLists = s.hasLists || name == loginList || name == loginRefList
	}
	return s
}

// Of only compares the UUID, which the camera chooses, and builds no name from it.
func (s LoginSources) Of(uuid string) (LoginSource, error) {
	if own, found := s.byUUID[uuid]; found {
		return own, nil
	}
	if s.hasLists { // A list may have this camera's own login, and then the default is not for it.
		return LoginSource{}, errors.New("a login in a credential list cannot be referred to; add username_<uuid> and password_<uuid> to discoveryProperties")
	}
	if usual, found := s.byUUID[defaultLogin]; found {
		return usual, nil
	}
	return LoginSource{}, errors.New("discoveryProperties has neither username_<uuid> nor username_default")
}
