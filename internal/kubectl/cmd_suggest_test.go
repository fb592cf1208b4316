package kubectl

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/scan/suggest"
	"github.com/petiole/petiole/pkg/api"
)

// The user applies what suggest prints, so no word from a node or a device may add to it.
func FuzzASuggestionStaysTwoObjects(f *testing.F) {
	f.Add("ConBee II", "usb: [{vendor: 1cf1}]\n", "/dev/ttyACM0")
	f.Add("a\n---\nkind: Pod\u2028b: c", "a\r---\n---\nkind: Pod\u0085", "\"\xff\n")
	f.Fuzz(func(t *testing.T, word, details, path string) {
		e := example{Suggestion: suggest.Suggestion{
			Device: word, Name: word, Notes: []string{word}, Handler: "udev", Details: details, ContainerPath: path, Variable: "A", HasFile: true,
		}}
		e.name = e.defaultName("edge.lan")
		var out strings.Builder
		e.print(&out)
		documents := strings.Split(out.String(), "\n---\n")
		var c api.Configuration
		var workload appsv1.Deployment
		if len(documents) != 2 || yaml.UnmarshalStrict([]byte(documents[0]), &c) != nil || yaml.UnmarshalStrict([]byte(documents[1]), &workload) != nil {
			t.Fatalf("it printed %s", &out)
		}
		if len(validation.IsDNS1123Subdomain(c.Name)) > 0 || c.Name != workload.Name || c.Spec.Slots() != 1 || c.Spec.DiscoveryHandler.Name != "udev" {
			t.Errorf("it printed %s", &out)
		}
	})
}
