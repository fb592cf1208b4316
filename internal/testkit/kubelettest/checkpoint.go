package kubelettest

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/petiole/petiole/pkg/api"
)

// CheckpointFile is in the plugin directory.
const CheckpointFile = "kubelet_internal_checkpoint"

type entry struct {
	pod                                 api.Key
	PodUID, ContainerName, ResourceName string
	DeviceIDs                           map[string][]string
	AllocResp                           []byte
}

// SetUID gives a pod the UID that it has in the API server. Without one it counts as a static pod.
func (k *Kubelet) SetUID(pod api.Key, uid string) { k.update(func() { k.uids[pod] = uid }) }

// BreakCheckpoint makes the checkpoint unreadable for good, like one of a later format.
func (k *Kubelet) BreakCheckpoint() {
	k.update(func() { k.brokenCheckpoint = true; k.saveCheckpoint() })
}

// record notes an allocation. As in the real kubelet, ended pods leave the file only now. The caller holds k.mu.
func (k *Kubelet) record(pod api.Key, resource string, ids []string) {
	k.entries = slices.DeleteFunc(k.entries, func(e entry) bool {
		return !k.pods[e.pod] || e.pod == pod && e.ResourceName == resource && slices.Equal(e.DeviceIDs["-1"], ids)
	})
	k.entries = append(k.entries, entry{
		pod: pod, PodUID: cmp.Or(k.uids[pod], hex.EncodeToString([]byte(pod.String()))), ContainerName: "main",
		ResourceName: resource, DeviceIDs: map[string][]string{"-1": ids}, AllocResp: k.answers[slot{resource, ids[0]}],
	})
	k.saveCheckpoint()
}

func (k *Kubelet) saveCheckpoint() {
	var checkpoint struct {
		Data struct{ PodDeviceEntries []entry }
	}
	checkpoint.Data.PodDeviceEntries = k.entries
	data, err := json.Marshal(checkpoint)
	if k.brokenCheckpoint {
		data = []byte(`{"apiVersion":"v2"}`)
	}
	path := filepath.Join(k.PluginDir(), CheckpointFile)
	k.crashes = errors.Join(k.crashes, err, os.WriteFile(path+".new", data, 0o600), os.Rename(path+".new", path))
}
