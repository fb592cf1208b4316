package kube

import "testing"

func TestObjectIsJSONWhateverItsText(t *testing.T) {
	patch := Object{"metadata": Object{"uid": "a\x01\"b"}}
	patch.Set(nil, "metadata", "labels", "gone")
	patch.Set([]string{"n"}, "spec", "nodes")
	equal(t, "the body", string(patch.JSON()), `{"metadata":{"labels":{"gone":null},"uid":"a\u0001\"b"},"spec":{"nodes":["n"]}}`)
}
