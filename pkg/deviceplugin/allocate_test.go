package deviceplugin_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestCallsReachTheirResource(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{}).run()
	for _, resource := range []string{stick, camera} {
		r.offer(resource, "a", "b", "c")
	}
	for _, resource := range []string{stick, camera} {
		admission, err := r.kubelet.Admit(api.Key{Name: "pod"}, resource, 2)
		must(t, err)
		if got := admission.Env["GOT"]; got != resource+" b,c" {
			t.Errorf("%s got %q", resource, got)
		}
	}
}

func TestGrantsAndPreferencesArriveWhole(t *testing.T) {
	want := deviceplugin.Grant{
		Env:     map[string]string{"A": "1"},
		Devices: []deviceplugin.DeviceSpec{{HostPath: "/run/link", ContainerPath: "/dev/ttyUSB0", Permissions: "rw"}},
		Mounts:  []deviceplugin.Mount{{HostPath: "/host", ContainerPath: "/inside", ReadOnly: true}},
	}
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{Allocator: allocator{
		allocate: func(context.Context, []string) (deviceplugin.Grant, error) { return want, nil },
		prefer: func(_ context.Context, available, mustInclude []string, size int) ([]string, error) {
			return slices.Concat(mustInclude, available)[:size], nil
		},
	}}).run()
	r.offer(stick, "a")
	if got, err := r.kubelet.Allocate(stick, "a"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := r.kubelet.Prefer(stick, []string{"a", "b", "c"}, []string{"c"}, 2); err != nil || !slices.Equal(got, []string{"c", "a"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestDirectClient(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{})
	r.kubelet.SetFault(stick, kubelettest.NeverList) // The stream is left for this client.
	r.LengthenOpenDeadline()
	r.run().Set(stick, []deviceplugin.Device{{ID: "a", Healthy: true}}, false)
	must(t, r.kubelet.Wait(t.Context(), func() bool { return len(r.kubelet.Registrations()) > 0 }))
	conn, err := grpc.NewClient("unix://"+r.sockets()[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	client := plugin.NewDevicePluginClient(conn)

	reply, err := client.Allocate(t.Context(), &plugin.AllocateRequest{
		ContainerRequests: []*plugin.ContainerAllocateRequest{{DevicesIds: []string{"a"}}, {DevicesIds: []string{"b"}}},
	})
	must(t, err)
	if got := reply.GetContainerResponses(); len(got) != 2 || got[1].GetEnvs()["GOT"] != stick+" b" {
		t.Errorf("want an answer per container: %v", got)
	}

	first, err := client.ListAndWatch(t.Context(), &plugin.Empty{})
	must(t, err)
	_, err = first.Recv()
	must(t, err)
	second, err := client.ListAndWatch(t.Context(), &plugin.Empty{})
	must(t, err)
	_, err = second.Recv()
	wantError(t, err, "one stream")
	r.Set(stick, []deviceplugin.Device{{ID: "c", Healthy: true}}, false)
	if list, err := first.Recv(); err != nil || list.GetDevices()[0].GetID() != "c" {
		t.Errorf("the first stream then gave %v, %v", list, err)
	}
	r.wantRegistrations(stick, 1)
}

func TestFailingAllocator(t *testing.T) {
	for _, test := range []struct {
		want   string
		panics []string
		fail   func(released <-chan struct{}) error
	}{
		{want: "no slot is free", fail: func(<-chan struct{}) error { return errors.New("no slot is free") }},
		{want: "no decision on " + stick, fail: func(released <-chan struct{}) error { <-released; return nil }},
		{want: "panic: boom", panics: slices.Repeat([]string{stick + " panic: boom"}, 2), fail: func(<-chan struct{}) error { panic("boom") }},
	} {
		t.Run(test.want, func(t *testing.T) {
			r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{Allocator: allocator{
				prefer: func(context.Context, []string, []string, int) ([]string, error) {
					return []string{"b"}, test.fail(t.Context().Done())
				},
				allocate: func(ctx context.Context, ids []string) (deviceplugin.Grant, error) {
					if _, bounded := ctx.Deadline(); bounded && ids[0] == "a" {
						return deviceplugin.Grant{}, nil
					}
					return deviceplugin.Grant{}, test.fail(t.Context().Done())
				},
			}})
			r.ShortenDeadlines()
			r.run().offer(stick, "a", "b")
			_, err := r.kubelet.Allocate(stick, "b")
			wantError(t, err, test.want)

			// A failure of Prefer rejects no pod.
			_, err = r.kubelet.Admit(api.Key{Name: "pod"}, stick, 1)
			must(t, err)
			if got := r.panics.all(); !slices.Equal(got, test.panics) {
				t.Errorf("panics: %v", got)
			}
			r.wantRegistrations(stick, 1)
		})
	}
}
