package pass

import "strings"

// Operation is a kind of request.
type Operation int

// The operations of a pass.
const (
	CreatePod Operation = iota
	DeletePod
	ReadPod
	EvictPod
	CreateJob
	DeleteJob
	NoteJob
	ForgetJob
	AdoptBroker
	CreateService
	UpdateService
	DeleteService
	ReleaseInstance
	DeleteInstance
	RemoveFinalizers
)

// wording is only for logs, Events and conditions.
var wording = map[Operation]string{
	CreatePod:        "create pod",
	DeletePod:        "delete pod",
	ReadPod:          "read pod",
	EvictPod:         "evict pod",
	CreateJob:        "create Job",
	DeleteJob:        "delete Job",
	NoteJob:          "note the Job of",
	ForgetJob:        "forget the Job of",
	AdoptBroker:      "adopt",
	CreateService:    "create Service",
	UpdateService:    "update Service",
	DeleteService:    "delete Service",
	ReleaseInstance:  "release Instance",
	DeleteInstance:   "delete Instance",
	RemoveFinalizers: "remove the finalizers of",
}

// Action identifies a request from one pass to the next.
type Action struct {
	Operation Operation
	// Object is the name of what the request is about.
	Object string
	// Detail, if set, tells requests about the same object apart.
	Detail string
}

// On returns the Action that applies o to the named object.
func (o Operation) On(object string) Action { return Action{Operation: o, Object: object} }

func (a Action) String() string {
	return strings.TrimSpace(wording[a.Operation] + " " + a.Object + " " + a.Detail)
}
