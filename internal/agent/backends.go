package agent

import (
	"github.com/petiole/petiole/internal/backend"
	"github.com/petiole/petiole/internal/backend/dra"
	"github.com/petiole/petiole/internal/backend/plugin"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/inventory"
)

// newBackends makes every back end, and adds each to the inventory.
func newBackends(host backend.Host, inv *inventory.Inventory, options Options) ([]backend.State, []backend.Server, error) {
	pluginState, pluginServer, err := plugin.New(host, inv, plugin.Options{
		PluginDir: options.PluginDir, PodResourcesDir: options.PodResourcesDir, NoInotify: options.NoInotify, NoNodePatch: options.NoNodePatch,
		Offer: offer.Options{AllowedDomains: options.AllowedDomains, NamespacedNames: options.NamespacedNames, MaxResources: options.MaxResources},
	})
	draState, draServer := dra.New(host, inv, dra.Options{
		RegistryDir: options.RegistryDir, NoInotify: options.NoInotify,
		RegistrationPatience: options.RegistrationPatience, UnprepareWait: options.UnprepareWait,
	})
	return []backend.State{pluginState, draState}, []backend.Server{pluginServer, draServer}, err
}
