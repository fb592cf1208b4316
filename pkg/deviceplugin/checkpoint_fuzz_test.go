package deviceplugin

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// A file that was cut short must not pass for one with fewer holders.
func FuzzACheckpointIsReadWholeOrNotAtAll(f *testing.F) {
	f.Add("uid", "akri.sh/fuse", "fuse-1", "fuse-0", "/dev/fuse", uint16(60))
	f.Add(`"}]}}`, "\u2028", "a", "a", "", uint16(0))
	f.Fuzz(func(t *testing.T, uid, resource, id, otherID, path string, cut uint16) {
		answer, err := proto.Marshal(&plugin.ContainerAllocateResponse{
			Envs:       map[string]string{id: path},
			Devices:    []*plugin.DeviceSpec{{HostPath: path, ContainerPath: otherID, Permissions: "rw"}},
			CdiDevices: []*plugin.CDIDevice{{Name: uid}, {Name: resource}},
		})
		if err != nil || uid == "" || resource == "" {
			t.Skip("a kubelet has only UTF-8, and names both")
		}
		entry := checkpointEntry{uid, "main", resource, map[string][]string{"0": {id, otherID}, "1": {id}}, answer}
		whole, err := json.Marshal(map[string]map[string][]checkpointEntry{"Data": {"PodDeviceEntries": {entry, entry}}})
		if err != nil {
			t.Fatal(err)
		}
		want := Record{
			PodUID: uid, Container: "main", Resource: resource, IDs: slices.Compact([]string{min(id, otherID), max(id, otherID)}),
			Grant: &Grant{
				Env: map[string]string{id: path}, Devices: []DeviceSpec{{HostPath: path, ContainerPath: otherID, Permissions: "rw"}},
				CDIDevices: []string{uid, resource},
			},
		}
		if got, err := decodeCheckpoint(bytes.NewReader(whole)); err != nil || !reflect.DeepEqual(got, []Record{want, want}) {
			t.Errorf("%s gives %+v, %v", whole, got, err)
		}
		part := whole[:int(cut)%len(whole)]
		if got, err := decodeCheckpoint(bytes.NewReader(part)); err == nil {
			t.Errorf("%s gives %+v", part, got)
		}
	})
}
