package handler

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/pkg/discovery"
)

type service struct {
	handler discovery.Handler
	log     *slog.Logger
}

func (s service) discover(ctx context.Context, request discovery.Request, send func([]*protocol.Device) error) error {
	warnings, err := s.handler.Validate(request.Details)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	s.warn(warnings, nil)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err = s.handler.Discover(ctx, request, func(result discovery.Result) {
		if result.Err != nil {
			fail(result.Err)
		}
		if ctx.Err() != nil {
			return
		}
		s.warn(result.Warnings, warnings)
		warnings = result.Warnings
		if result.Partial { // The protocol has only whole lists, and the agent would remove what this one lacks.
			return
		}
		if err := send(toProtocol(result.Devices)); err != nil {
			fail(err)
		}
	})
	return status.Error(codes.Unavailable, cmp.Or(context.Cause(ctx), err, errors.New("the handler stopped without a reason")).Error())
}

func (s service) warn(warnings, logged []string) {
	for _, warning := range warnings {
		if !slices.Contains(logged, warning) {
			s.log.Warn(warning)
		}
	}
}

func toProtocol(devices []discovery.Device) (list []*protocol.Device) {
	for _, d := range devices {
		sent := &protocol.Device{Id: d.ID, Properties: d.Properties}
		for _, file := range d.Nodes {
			sent.DeviceSpecs = append(sent.DeviceSpecs, &protocol.DeviceSpec{
				HostPath:      file.Path,
				ContainerPath: cmp.Or(file.ContainerPath, file.Path),
				Permissions:   cmp.Or(file.Permissions, "rwm"),
			})
		}
		for _, mount := range d.Mounts {
			sent.Mounts = append(sent.Mounts, &protocol.Mount{
				HostPath:      mount.HostPath,
				ContainerPath: cmp.Or(mount.ContainerPath, mount.HostPath),
				ReadOnly:      mount.ReadOnly,
			})
		}
		list = append(list, sent)
	}
	return list
}
