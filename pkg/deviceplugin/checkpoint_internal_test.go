package deviceplugin

import (
	"bytes"
	"os"
	"strings"
	"testing"
)

// The sample is a real kubelet's, of Kubernetes 1.34.3.
func sampleCheckpoint(tb testing.TB) []byte {
	tb.Helper()
	data, err := os.ReadFile("testdata/" + checkpointFile)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func TestReadCheckpoint(t *testing.T) {
	records, err := ReadCheckpoint("testdata")
	if err != nil || len(records) != 1 {
		t.Fatalf("got %+v, %v", records, err)
	}
	r := records[0]
	if r.Container != "main" || r.Resource != "akri.sh/fuse" || len(r.IDs) != 1 || len(r.PodUID) != 36 ||
		r.Grant.Devices[0].ContainerPath != "/dev/fuse" || len(r.Grant.CDIDevices) != 1 || r.Grant.Env["UDEV_DEVNODE"] != "/dev/fuse" {
		t.Errorf("got %+v with %+v", r, r.Grant)
	}
}

func TestACheckpointOfAnotherFormatIsNotTakenForAnEmptyOne(t *testing.T) {
	whole := string(sampleCheckpoint(t))
	for _, content := range []string{
		"", "{}", whole[:len(whole)/2], strings.Replace(whole, "PodDeviceEntries", "Entries", 1),
		strings.Replace(whole, "DeviceIDs", "Devices", 1), strings.Replace(whole, `"AllocResp":"`, `"AllocResp":"////`, 1),
	} {
		if records, err := decodeCheckpoint(strings.NewReader(content)); err == nil {
			t.Errorf("%.40q gave %+v", content, records)
		}
	}
	if records, err := decodeCheckpoint(strings.NewReader(`{"Data":{"PodDeviceEntries":null}}`)); err != nil || len(records) > 0 {
		t.Errorf("that of an idle kubelet gave %+v, %v", records, err)
	}
}

func FuzzCheckpoint(f *testing.F) {
	f.Add(sampleCheckpoint(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		records, _ := decodeCheckpoint(bytes.NewReader(data))
		for _, record := range records {
			if record.PodUID == "" || record.Grant == nil {
				t.Errorf("got %+v", record)
			}
		}
	})
}
