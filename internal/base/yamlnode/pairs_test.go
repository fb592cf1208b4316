package yamlnode_test

import (
	"maps"
	"testing"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

func FuzzPairsMergeAsTheLibraryDoes(f *testing.F) {
	f.Add("<<: [&m {a: x, b: y}, {b: z, c: z, <<: *m}]\na: own\n'd': &v w\ne: *v")
	f.Add("&m {<<: *m}")
	f.Fuzz(func(t *testing.T, source string) {
		for root, fault := range yamlnode.Documents(source) {
			if fault != nil || (yamlnode.Limits{Depth: 20, Keys: 100, Bytes: 10_000, NodeBytes: 1}).Check(root) != nil {
				return
			}
			pairs, err := yamlnode.Pairs(root, "it")
			var want map[string]string
			if err != nil || root.Decode(&want) != nil {
				return
			}
			got := map[string]string{}
			for _, pair := range pairs {
				if pair.Key.ShortTag() != "!!str" || pair.Value.ShortTag() != "!!str" {
					return
				}
				got[pair.Key.Value] = pair.Value.Value
			}
			if len(got) != len(pairs) || !maps.Equal(got, want) {
				t.Errorf("got %q, and the library %q", got, want)
			}
		}
	})
}
