package protocol

import (
	"testing"

	"github.com/bufbuild/protocompile"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// publicFile compiles the .proto as a handler's author would.
func publicFile(t *testing.T) protoreflect.FileDescriptor {
	resolver := &protocompile.SourceResolver{ImportPaths: []string{"../../../../pkg/handler"}}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver)}
	files, err := compiler.Compile(t.Context(), "discovery.proto")
	if err != nil {
		t.Fatal(err)
	}
	return files[0]
}

func TestStubsFromThePublicFileCallWhatIsServed(t *testing.T) {
	file := publicFile(t)
	for name, server := range map[protoreflect.Name]*grpc.Server{
		"Registration":     NewAgentServer(nil),
		"DiscoveryHandler": NewHandlerServer(nil),
	} {
		service := file.Services().ByName(name)
		method := service.Methods().Get(0)
		want := grpc.MethodInfo{Name: string(method.Name()), IsServerStream: method.IsStreamingServer()}
		got := server.GetServiceInfo()[string(service.FullName())].Methods
		if len(got) != 1 || got[0] != want {
			t.Errorf("%s serves %+v, want %+v", service.FullName(), got, want)
		}
		server.Stop()
	}
}

func TestStubsFromThePublicFileCanBeLinkedBesideOurs(t *testing.T) {
	var registry protoregistry.Files
	for _, file := range []protoreflect.FileDescriptor{File_petiole_discovery_proto, publicFile(t)} {
		if err := registry.RegisterFile(file); err != nil {
			t.Error(err)
		}
	}
}
