package kubelettest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	drahealth "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"
	drav1 "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// RegistryDir is where DRA drivers put their sockets. A test must make it.
func (k *Kubelet) RegistryDir() string { return filepath.Join(k.options.Root, "plugins_registry") }

// DriverSockets lists those in RegistryDir.
func (k *Kubelet) DriverSockets() []string {
	sockets, _ := filepath.Glob(filepath.Join(k.RegistryDir(), "*.sock")) // The pattern is valid.
	return sockets
}

// Driver is the kubelet's connection to a DRA driver. Unlike a real kubelet, it makes a call only when it is told to.
type Driver struct {
	Name, Socket string
	conn         *grpc.ClientConn
}

// FindDriver connects to the one socket in RegistryDir, and checks what it says of itself. The caller closes the Driver.
func (k *Kubelet) FindDriver(ctx context.Context) (*Driver, error) {
	sockets := k.DriverSockets()
	if len(sockets) != 1 {
		return nil, fmt.Errorf("the registry has the sockets %q", sockets)
	}
	conn, err := grpc.NewClient("unix://"+sockets[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	info, err := registration.NewRegistrationClient(conn).GetInfo(ctx, &registration.InfoRequest{})
	if err == nil && (info.GetType() != registration.DRAPlugin || !slices.Contains(info.GetSupportedVersions(), drav1.DRAPluginService)) {
		err = fmt.Errorf("it is no DRA driver: %v", info)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &Driver{Name: info.GetName(), Socket: sockets[0], conn: conn}, nil
}

// Close ends the connection.
func (d *Driver) Close() error { return d.conn.Close() }

// Notify tells the driver why it is refused, or with an empty refusal that it is registered.
func (d *Driver) Notify(ctx context.Context, refusal string) error {
	status := &registration.RegistrationStatus{PluginRegistered: refusal == "", Error: refusal}
	_, err := registration.NewRegistrationClient(d.conn).NotifyRegistrationStatus(ctx, status)
	return err
}

// Prepare returns the CDI devices of a ResourceClaim.
func (d *Driver) Prepare(ctx context.Context, claim *drav1.Claim) (cdiDevices []string, err error) {
	request := &drav1.NodePrepareResourcesRequest{Claims: []*drav1.Claim{claim}}
	response, err := drav1.NewDRAPluginClient(d.conn).NodePrepareResources(ctx, request)
	if err != nil {
		return nil, err
	}
	answer := response.GetClaims()[claim.GetUid()]
	if answer == nil || answer.GetError() != "" {
		return nil, errors.New("not prepared: " + answer.GetError())
	}
	for _, device := range answer.GetDevices() {
		cdiDevices = append(cdiDevices, device.GetCdiDeviceIds()...)
	}
	return cdiDevices, nil
}

// Unprepare gives a ResourceClaim back.
func (d *Driver) Unprepare(ctx context.Context, claim *drav1.Claim) error {
	request := &drav1.NodeUnprepareResourcesRequest{Claims: []*drav1.Claim{claim}}
	response, err := drav1.NewDRAPluginClient(d.conn).NodeUnprepareResources(ctx, request)
	if answer := response.GetClaims()[claim.GetUid()]; err == nil && (answer == nil || answer.GetError() != "") {
		return errors.New("not unprepared: " + answer.GetError())
	}
	return err
}

// WatchHealth opens the stream of the devices' health.
func (d *Driver) WatchHealth(ctx context.Context) (grpc.ServerStreamingClient[drahealth.NodeWatchResourcesResponse], error) {
	return drahealth.NewDRAResourceHealthClient(d.conn).NodeWatchResources(ctx, &drahealth.NodeWatchResourcesRequest{})
}
