package deviceplugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/pkg/api"
)

const (
	checkpointFile = "kubelet_internal_checkpoint"
	// maxCheckpointBytes is far above what the IDs and answers of a full node take.
	maxCheckpointBytes = 64 << 20
)

// Record is the kubelet's note of one Allocate.
type Record struct {
	// PodUID is set in the checkpoint, and Pod in pod resources.
	PodUID    string
	Pod       api.Key
	Container string
	Resource  string
	// IDs are sorted.
	IDs []string
	// Grant is the plugin's answer, which the kubelet replays at each start of the container. Only the checkpoint has it.
	Grant *Grant
}

// ReadCheckpoint returns the records that the kubelet has saved in its device plugin directory, for all plugins.
// Unlike a list of pod resources, it changes nothing in the kubelet, and includes init containers.
//
// The kubelet saves shortly after each Allocate, and not when a pod ends. So a record may be of a pod that is
// over, and a missing one proves nothing.
func ReadCheckpoint(dir string) ([]Record, error) {
	file, err := os.Open(filepath.Join(dir, checkpointFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	records, err := decodeCheckpoint(io.LimitReader(file, maxCheckpointBytes))
	if err != nil {
		return nil, fmt.Errorf("%s is not a checkpoint that this version knows, of at most %d MiB: %w", file.Name(), maxCheckpointBytes>>20, err)
	}
	return records, nil
}

type checkpointEntry struct {
	PodUID, ContainerName, ResourceName string
	// DeviceIDs are by NUMA node.
	DeviceIDs map[string][]string
	AllocResp []byte
}

func decodeCheckpoint(source io.Reader) ([]Record, error) {
	var checkpoint struct {
		Data struct{ PodDeviceEntries json.RawMessage }
	}
	if err := json.NewDecoder(source).Decode(&checkpoint); err != nil {
		return nil, err
	}
	// The format has no version, so one that has changed must not read as empty.
	if checkpoint.Data.PodDeviceEntries == nil {
		return nil, errors.New("it lacks Data.PodDeviceEntries")
	}
	var entries []checkpointEntry
	if err := json.Unmarshal(checkpoint.Data.PodDeviceEntries, &entries); err != nil {
		return nil, err
	}
	records := make([]Record, 0, len(entries))
	for _, entry := range entries {
		if entry.PodUID == "" || entry.ResourceName == "" || entry.DeviceIDs == nil {
			return nil, errors.New("an entry lacks PodUID, ResourceName or DeviceIDs")
		}
		var response plugin.ContainerAllocateResponse
		if err := proto.Unmarshal(entry.AllocResp, &response); err != nil {
			return nil, fmt.Errorf("the answer for %s: %w", entry.ResourceName, err)
		}
		ids := slices.Concat(slices.Collect(maps.Values(entry.DeviceIDs))...)
		slices.Sort(ids)
		records = append(records, Record{
			PodUID: entry.PodUID, Container: entry.ContainerName, Resource: entry.ResourceName,
			IDs: slices.Compact(ids), Grant: new(GrantOf(&response)),
		})
	}
	return records, nil
}

// GrantOf returns what an answer to Allocate gives.
func GrantOf(response *plugin.ContainerAllocateResponse) Grant {
	grant := Grant{Env: response.GetEnvs(), Annotations: response.GetAnnotations()}
	for _, device := range response.GetDevices() {
		grant.Devices = append(grant.Devices, DeviceSpec{
			HostPath: device.GetHostPath(), ContainerPath: device.GetContainerPath(), Permissions: device.GetPermissions(),
		})
	}
	for _, mount := range response.GetMounts() {
		grant.Mounts = append(grant.Mounts, Mount{
			HostPath: mount.GetHostPath(), ContainerPath: mount.GetContainerPath(), ReadOnly: mount.GetReadOnly(),
		})
	}
	for _, device := range response.GetCdiDevices() {
		grant.CDIDevices = append(grant.CDIDevices, device.GetName())
	}
	return grant
}
