package pool

import (
	"strings"
	"testing"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/pkg/api"
)

func FuzzPoolNames(f *testing.F) {
	f.Add("home", "zigbee.v2", "edge.lan")
	f.Add(strings.Repeat("n", 63), strings.Repeat("a.", 126)+"a", strings.Repeat("b-", 126)+"b")
	f.Fuzz(func(t *testing.T, namespace, name, node string) {
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name))+len(validation.IsDNS1123Subdomain(node)) > 0 {
			t.Skip()
		}
		key := api.Key{Namespace: namespace, Name: name}
		for _, node := range []string{node, ""} {
			pool := Name(key, node)
			if got := Configuration(pool); len(pool) > 253 || got.Namespace != namespace || len(name) <= maxConfigurationName && got != key {
				t.Errorf("the pool %s is taken for %s's", pool, got)
			}
			for _, part := range append(strings.Split(pool, "/"), sliceName(key, node, 100)) {
				if faults := validation.IsDNS1123Subdomain(part); len(faults) > 0 {
					t.Errorf("%s: %s", part, faults)
				}
			}
		}
	})
}

// One attribute that the API server refuses would cost all devices of its slice.
func FuzzAttributesFitTheAPI(f *testing.F) {
	f.Add("txt_room", strings.Repeat("é", 40), "node")
	f.Add("servicePort", "\xff", "")
	f.Add(NamespaceAttribute, "another", "")
	f.Fuzz(func(t *testing.T, name, value, node string) {
		wanted := Wanted{Configuration: api.Key{Namespace: "home", Name: "stick"}, Node: node}
		attributes := wanted.describe(Device{Instance: "stick-1", Attributes: map[string]string{name: value}})
		if *attributes[NamespaceAttribute].String != "home" || *attributes[ConfigurationAttribute].String != "stick" || *attributes[InstanceAttribute].String != "stick-1" {
			t.Errorf("%s=%q changed whose the device is", name, value)
		}
		for name, a := range attributes {
			if len(validation.IsCIdentifier(name)) > 0 || len(name) > 32 || (a.Int == nil) == (a.String == nil) {
				t.Errorf("%q is %+v", name, a)
			}
			if a.String != nil && (len(*a.String) > 64 || !utf8.ValidString(*a.String)) {
				t.Errorf("%s is %q", name, *a.String)
			}
		}
	})
}
