package api

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestDigestIsAkris(t *testing.T) {
	for _, test := range [][3]string{
		{"foo0", "", "8120fe"}, {"opc.tcp://plc.example:4840/", "", "ab25c5"}, {"my_shared_device", "", "4294ea"},
		{"foo0", "node-a", "fbcb99"}, {"/devices/virtual/mem/null", "node-a", "2a91a0"}, {"my_local_device", "my_node", "e77db4"},
	} {
		if got := Digest(test[0], test[1], DigestBytes); got != test[2] {
			t.Errorf("the digest of %q on %q is %s, want %s", test[0], test[1], got, test[2])
		}
	}
}

func TestNamesThatAkriServesAreUnchanged(t *testing.T) {
	name := strings.Repeat("c", 52)
	if got := DeviceResource(PooledResource(name), "8120fe"); got != "akri.sh/"+name+"-8120fe" {
		t.Errorf("got %s", got)
	}
}

func TestEveryLegalNameGivesLegalDistinctNames(t *testing.T) {
	seen := map[string]bool{}
	for length := 1; length <= 253; length++ {
		for _, filler := range []string{"a", "a.", "a-"} {
			name := strings.Repeat(filler, length)[:length-1] + "z"
			instance := InstanceName(name, "8120fe")
			if length > 2 && seen[instance] {
				t.Fatalf("%s is given twice", instance)
			}
			seen[instance] = true
			faults := append(validation.IsDNS1123Subdomain(instance), validation.IsValidLabelValue(instance)...)
			faults = append(faults, validation.IsQualifiedName(SeenByLabel(name))...)
			if len(faults) > 0 {
				t.Fatalf("%s: %v", name, faults)
			}
			for _, pooled := range []string{PooledResource(name), NamespacedResource(Key{"requests", name})} {
				for _, resource := range []string{pooled, DeviceResource(pooled, "0123456789abcdef")} {
					if err := ValidateResourceName(resource); err != nil || !InDomains(resource, nil) {
						t.Fatalf("%s: %v", resource, err)
					}
				}
			}
		}
	}
}
