// Command protogen writes the Go messages of the handler protocol to standard output, without protoc.
// go.mod pins both the compiler and protoc-gen-go.
//
//	protogen pkg/handler/discovery.proto
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/pluginpb"
)

const (
	// Go's protobuf registry panics if two files share a path or a message name, and a program may link
	// pkg/handler beside stubs of its own. So our copy has another path here, and another package below.
	registeredPath = "petiole/discovery.proto"
	goPackage      = "github.com/petiole/petiole/internal/discovery/external/protocol"
)

// adapt turns the file that handler authors use into our copy, which is the same on the wire.
//
// proto3 fails a whole message for one string that is not UTF-8, so one device would hide all others. Only
// editions can turn that check off, and the public file stays proto3 because not every generator has them.
var adapt = strings.NewReplacer(
	`package v0;`, `package petiole.v0;`,
	`syntax = "proto3";`, `edition = "2023"; option features.utf8_validation = NONE; option features.field_presence = IMPLICIT;`,
	`optional bytes vec = 1;`, `bytes vec = 1 [features.field_presence = EXPLICIT];`,
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "protogen:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) != 1 {
		return errors.New("name one .proto file")
	}
	source, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	request, err := compile(ctx, adapt.Replace(string(source)))
	if err != nil {
		return err
	}
	code, err := generate(ctx, request)
	if err != nil {
		return err
	}
	_, err = os.Stdout.WriteString(code)
	return err
}

func compile(ctx context.Context, source string) (*pluginpb.CodeGeneratorRequest, error) {
	resolver := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{registeredPath: source})}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver)}
	files, err := compiler.Compile(ctx, registeredPath)
	if err != nil {
		return nil, err
	}
	request := &pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{registeredPath}, Parameter: new("M" + registeredPath + "=" + goPackage),
	}
	imports := files[0].Imports()
	for i := range imports.Len() {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(imports.Get(i)))
	}
	request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(files[0]))
	return request, nil
}

func generate(ctx context.Context, request *pluginpb.CodeGeneratorRequest) (string, error) {
	input, err := proto.Marshal(request)
	if err != nil {
		return "", err
	}
	plugin := exec.CommandContext(ctx, "go", "run", "google.golang.org/protobuf/cmd/protoc-gen-go")
	plugin.Stdin, plugin.Stderr = bytes.NewReader(input), os.Stderr
	output, err := plugin.Output()
	if err != nil {
		return "", fmt.Errorf("protoc-gen-go: %w", err)
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return "", err
	}
	if len(response.File) != 1 {
		return "", fmt.Errorf("protoc-gen-go wrote %d files: %s", len(response.File), response.GetError())
	}
	return response.File[0].GetContent(), nil
}
