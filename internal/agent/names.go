package agent

import (
	"context"
	"fmt"

	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// newNameQueue writes each Configuration's status.resourceName, on condition that the object is as this agent saw it.
func newNameQueue(client *kube.Client, owned loop.Owned[*core], options work.Options) *work.Queue[api.Key] {
	return work.NewQueue(options, func(ctx context.Context, key api.Key) (wrote bool, err error) {
		patch, err := loop.Ask(ctx, owned, func(c *core) []byte { return c.namePatch(key) })
		if patch == nil {
			return false, err
		}
		if err := client.Configurations().MergePatch(ctx, key, patch, "status"); err != nil {
			return false, fmt.Errorf("storing the resource name of %s: %w", key, err)
		}
		return true, nil
	})
}

// namePatch returns nil if no write is needed.
func (c *core) namePatch(key api.Key) []byte {
	entry, _ := c.configs.Get(key)
	name := c.inventory.NameToStore(key)
	if name == "" || entry.ResourceVersion == "" {
		return nil
	}
	return kube.Object{
		"metadata": kube.Object{"resourceVersion": entry.ResourceVersion},
		"status":   kube.Object{"resourceName": name},
	}.JSON()
}
