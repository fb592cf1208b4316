package suggest_test

import (
	"testing"

	"github.com/petiole/petiole/internal/discovery/scan/suggest"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
)

func TestCamerasOfOneNameGetTwoNames(t *testing.T) {
	cameras := []unit.Unit{
		{Bus: unit.ONVIF, Name: "IPCAM", Serial: "uuid-1", Port: "192.0.2.1"},
		{Bus: unit.ONVIF, Name: "IPCAM", Serial: "uuid-2", Port: "192.0.2.2"},
		{Bus: unit.ONVIF, Name: "Porch", Serial: "uuid-3", Port: "192.0.2.3"},
	}
	var names []string
	for _, camera := range cameras {
		suggestion, err := suggest.ForNetwork(cameras, camera.Port)
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, suggestion.Name)
	}
	if names[0] == names[1] || names[2] != "Porch" {
		t.Errorf("the names are %q", names)
	}
}
