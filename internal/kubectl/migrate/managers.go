package migrate

import (
	"encoding/json"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// fieldSet is the tree of fields that a manager owns.
type fieldSet map[string]fieldSet

func (f fieldSet) add(path ...string) {
	for _, name := range path {
		if f[name] == nil {
			f[name] = fieldSet{}
		}
		f = f[name]
	}
}

// akriManagers has each node own its entry and its claims, as under Akri. Its unforced applies can
// then change the rest, release its own claims by leaving them out, and take no other's.
func (c *cluster) akriManagers(device *instance) []metav1.ManagedFieldsEntry {
	members := device.members()
	entries := slices.DeleteFunc(slices.Clone(device.Meta.ManagedFields), func(entry metav1.ManagedFieldsEntry) bool {
		inUse := appliesSpec(entry) && c.mayRunAkri(entry.Manager)
		return ownsSpec(entry) && !inUse
	})
	for _, node := range members {
		entry, claims := fieldSet{"f:configurationName": {}}, fieldSet{}
		if slices.Contains(device.Spec.Nodes, node) {
			entry.add("f:nodes", "v:"+strconv.Quote(node))
		}
		if len(members) == 1 { // Its next apply then removes the properties that Akri does not know.
			for name := range device.Spec.BrokerProperties {
				entry.add("f:brokerProperties", "f:"+name)
			}
		}
		if !slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == node }) {
			entries = append(entries, applier(node, entry))
		}
		for _, slot := range device.slotsOf(node) {
			claims.add("f:deviceUsage", "f:"+slot)
		}
		if len(claims) > 0 {
			entries = append(entries, applier("dp-"+node, claims))
		}
	}
	return entries
}

func applier(manager string, spec fieldSet) metav1.ManagedFieldsEntry {
	encoded, _ := json.Marshal(fieldSet{"f:spec": spec}) // Maps of strings always encode.
	owned := &metav1.FieldsV1{}
	_ = owned.UnmarshalJSON(encoded) // It only copies.
	return metav1.ManagedFieldsEntry{Manager: manager, Operation: metav1.ManagedFieldsOperationApply,
		APIVersion: api.APIVersion, FieldsType: "FieldsV1", FieldsV1: owned}
}

func ownsSpec(entry metav1.ManagedFieldsEntry) bool {
	var owned map[string]json.RawMessage
	encoded, _ := json.Marshal(entry.FieldsV1) // It came as JSON.
	return json.Unmarshal(encoded, &owned) == nil && owned["f:spec"] != nil
}

// appliesSpec recognises Akri's field managers: nothing else writes an Instance by server-side apply.
func appliesSpec(entry metav1.ManagedFieldsEntry) bool {
	return entry.Operation == metav1.ManagedFieldsOperationApply && ownsSpec(entry)
}
