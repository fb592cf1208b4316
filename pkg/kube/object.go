package kube

import "encoding/json"

// Object is the JSON body of a merge patch, or of a request whose Go type is not linked. Each value is a
// further Object or anything else that encodes as JSON. In a patch, nil removes the field.
type Object map[string]any

// Set puts value at a path of fields, and makes the Objects on the way.
func (o Object) Set(value any, path ...string) {
	for _, name := range path[:len(path)-1] {
		if o[name] == nil {
			o[name] = Object{}
		}
		o = o[name].(Object)
	}
	o[path[len(path)-1]] = value
}

// JSON panics on a value that cannot be encoded, which is a bug in the caller.
func (o Object) JSON() []byte {
	body, err := json.Marshal(o)
	if err != nil {
		panic(err)
	}
	return body
}
