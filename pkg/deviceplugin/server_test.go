package deviceplugin_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestNewServerRefusesBadOptions(t *testing.T) {
	log, long := slog.New(slog.DiscardHandler), "/"+strings.Repeat("d", 76)
	for want, options := range map[string]deviceplugin.Options{
		"no device plugin directory": {Allocator: allocator{}, Log: log},
		"Allocator":                  {Dir: "plugins", Log: log},
		"Log":                        {Dir: "plugins", Allocator: allocator{}},
		long + " is too long":        {Dir: long, Allocator: allocator{}, Log: log},
	} {
		_, err := deviceplugin.NewServer(options)
		wantError(t, err, want)
	}
}

func TestLongestNamesInLongestDirectory(t *testing.T) {
	short := newKubelet(t, kubelettest.Options{}).PluginDir()
	root := filepath.Join(filepath.Dir(short), "%zz?#"+strings.Repeat("d", 76-len(short)-len("/%zz?#")))
	r := newRig(t, startKubelet(t, kubelettest.Options{Root: root}), deviceplugin.Options{}).run()
	name := strings.Repeat(strings.Repeat("n", 60)+".", 3) + strings.Repeat("n", 61) + "/" + strings.Repeat("x", 62)
	r.offer(name+"a", "a")
	r.offer(name+"b", "b")
	if paths := r.sockets(); len(paths) != 2 || len(paths[0]) != 107 {
		t.Fatalf("want two sockets of 107 bytes: %v", paths)
	}
}

func TestOnlyChangedListsAreSent(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{})
	r.Set(stick, healthy("early"), false)
	r.Set(stick, healthy("a"), false)
	r.Set(camera, healthy("c"), false)
	r.Remove(camera)
	r.run().waitDevices(stick, healthy("a"))
	for i := range 1000 {
		r.Set(stick, healthy("a"), i%2 == 0)
	}
	sick := []deviceplugin.Device{{ID: "a"}}
	r.Set(stick, sick, false)
	r.waitDevices(stick, sick)
	r.offer(stick)
	if lists := r.kubelet.Lists(stick); len(lists) != 3 {
		t.Fatalf("want three lists: %v", lists)
	}
	r.wantRegistrations(stick, 1)
	r.wantRegistrations(camera, 0)
	wantError(t, r.Run(t.Context()), "already run")
}

// longList is too long for gRPC to send ahead, to a kubelet that reads nothing while it saves.
func longList() []string {
	ids := make([]string, 1000)
	for i := range ids {
		ids[i] = fmt.Sprintf("%0200d", i)
	}
	return ids
}

func TestOnListedWaitsUntilTheListHasLeft(t *testing.T) {
	const save = 400 * time.Millisecond
	var listed record[time.Time]
	options := deviceplugin.Options{OnListed: func(string, []deviceplugin.Device) { listed.add(time.Now()) }}
	began := time.Now()
	r := newRig(t, startKubelet(t, kubelettest.Options{Checkpoint: save}), options).run()
	r.offer(stick, "a")
	r.offer(stick, longList()...)
	r.wait("both lists to be reported", func() bool { return len(listed.all()) == 2 })
	if after := listed.all()[1].Sub(began); after < save {
		t.Errorf("the second list was reported after %s, while the kubelet was still saving the first", after)
	}
}

func TestRemove(t *testing.T) {
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{}).run()
	r.offer(stick, "a")
	r.Remove(stick)
	r.Remove(stick)
	r.Remove("akri.sh/unknown")
	r.wait("the resource to be forgotten", func() bool { return r.Remembered() == 0 })
	if lists := r.kubelet.Lists(stick); len(lists) != 2 || len(lists[1].Devices) != 0 {
		t.Errorf("want an empty list last: %v", lists)
	}
	if r.kubelet.Connected(stick) || len(r.sockets()) != 0 {
		t.Errorf("the stream or a socket is left: %v", r.sockets())
	}
	r.waitStatus(0, "")
}

// The kubelet is still saving the empty list when Set comes, and has not noticed the stream's end.
func TestSetRightAfterRemove(t *testing.T) {
	eachKubeletVersion(t, func(t *testing.T, options kubelettest.Options) {
		options.Checkpoint = 60 * time.Millisecond
		r := newRig(t, startKubelet(t, options), deviceplugin.Options{}).run()
		r.offer(stick, "a")
		r.Remove(stick)
		r.waitSockets(0)
		r.offer(stick, "b")
		r.offer(stick, "c")
		r.offer(stick, "d")
		r.wantRegistrations(stick, 2)
	})
}

func TestHeldResourcesRegisterFirst(t *testing.T) {
	const others, held = 30, deviceplugin.MaxRegistering
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{})
	for i := range others + held {
		r.Set(numbered(i), healthy("a"), false)
	}
	// One whose pod ends before it has registered keeps its place.
	r.Set(numbered(others), healthy("a"), true)
	r.Set(numbered(others), healthy("a"), false)
	// The held ones hang, so they alone are seen if they lead, and if the bound holds.
	for i := others + 1; i < others+held; i++ {
		r.Set(numbered(i), healthy("a"), true)
	}
	check := func(start func()) {
		for i := others; i < others+held; i++ {
			r.kubelet.SetFault(numbered(i), kubelettest.Hang)
		}
		r.kubelet.ForgetHistory()
		start()
		r.wait("the held ones", func() bool { return len(r.registrations(numbered(others+held-1))) > 0 })
		r.wait("a full round", func() bool { return len(r.kubelet.Registrations()) >= held })
		for i := range others {
			r.wantRegistrations(numbered(i), 0)
		}
	}
	check(func() { r.run() })
	r.kubelet.Stop()
	for i := others; i < others+held; i++ {
		r.kubelet.SetFault(numbered(i), kubelettest.NoFault)
	}
	must(t, r.kubelet.Restart())
	r.wait("all resources", func() bool { return len(r.kubelet.Resources()) == others+held })
	r.Set(numbered(others), healthy("a"), true)
	r.kubelet.Stop()
	check(func() { must(t, r.kubelet.Restart()) })
}

func TestOneBadResourceHarmsNoOther(t *testing.T) {
	for want, fault := range map[string]kubelettest.Fault{
		"told to refuse petiole-*.sock": kubelettest.Refuse,
		"did not ask for its devices":   kubelettest.NeverList,
		"did not answer Register":       kubelettest.Hang,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{})
			r.ShortenDeadlines()
			r.kubelet.SetFault(camera, fault)
			r.Set(camera, healthy("c"), true)
			r.run().offer(stick, "a")
			r.waitStatus(1, want)
			r.waitStatus(1, camera)
			r.wait("retries", func() bool { return len(r.registrations(camera)) >= 3 })
			if count := r.log.count(want); count != 1 {
				t.Errorf("logged %d times: %v", count, r.log.all())
			}

			r.kubelet.SetFault(camera, kubelettest.NoFault)
			r.waitDevices(camera, healthy("c"))
			r.waitStatus(0, "")
			r.waitSockets(2)
			r.wantRegistrations(stick, 1)
			statuses := r.statuses.all()
			for i := 1; i < len(statuses); i++ {
				if fmt.Sprint(statuses[i]) == fmt.Sprint(statuses[i-1]) {
					t.Errorf("a status is repeated: %v", statuses)
				}
			}
		})
	}
}

func TestRefusalsBackOffOnFreshSockets(t *testing.T) {
	const invalid = "no-domain"
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{}).run()
	r.Set(invalid, healthy("a"), false)
	r.wait("retries", func() bool { r.Set(invalid, healthy("a"), false); return len(r.registrations(invalid)) >= 7 })
	calls, endpoints := r.registrations(invalid), map[string]bool{}
	for _, call := range calls {
		endpoints[call.Endpoint] = true
	}
	if gap := calls[6].At.Sub(calls[5].At); len(endpoints) != len(calls) || gap < 90*time.Millisecond {
		t.Errorf("%d sockets for %d tries, and a last gap of %v", len(endpoints), len(calls), gap)
	}
	r.waitStatus(1, "is invalid")
	r.Remove(invalid)
	r.waitStatus(0, "")
	r.wait("the resource to be forgotten", func() bool { return r.Remembered() == 0 })
}

func TestListThatCannotBeSentIsReported(t *testing.T) {
	for want, id := range map[string]string{"larger than max": strings.Repeat("x", 4<<20), "UTF-8": "\xff"} {
		r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{}).run()
		r.offer(stick, "a")
		r.Set(stick, healthy(id), false)
		r.waitStatus(1, want)
		r.offer(stick, "b")
		r.waitStatus(0, "")
	}
}

func TestPanicInOnStatusIsContained(t *testing.T) {
	options := deviceplugin.Options{OnStatus: func(deviceplugin.Status) { panic("boom") }}
	r := newRig(t, startKubelet(t, kubelettest.Options{}), options).run()
	r.wait("a panic", func() bool { return len(r.panics.all()) > 0 })
	r.kubelet.Stop()
	r.wait("another", func() bool { return len(r.panics.all()) > 1 })
	must(t, r.kubelet.Restart())
	r.offer(stick, "a")
}

// Whatever happens in whatever order, the kubelet ends up with what was last set.
func TestConvergesAfterRandomSteps(t *testing.T) {
	eachKubeletVersion(t, func(t *testing.T, options kubelettest.Options) {
		random := rand.New(rand.NewPCG(1, uint64(options.SameName)))
		r := newRig(t, startKubelet(t, options), deviceplugin.Options{}).run()
		want := map[string][]deviceplugin.Device{}
		for round := range 40 {
			for step := range 8 {
				name := numbered(random.IntN(4))
				switch random.IntN(10) {
				case 0:
					must(t, r.kubelet.Restart())
				case 1:
					_ = r.kubelet.Disconnect(name)
				case 2:
					if paths := r.sockets(); len(paths) > 0 {
						_ = os.Remove(paths[0])
					}
				case 3, 4, 5:
					r.Remove(name)
					delete(want, name)
				default:
					want[name] = healthy(fmt.Sprint(round, "-", step))
					r.Set(name, want[name], step%2 == 0)
				}
			}
			r.wait(fmt.Sprint("round ", round, " to reach ", want), func() bool {
				for name, devices := range want {
					if !slices.Equal(r.kubelet.Devices(name), devices) {
						return false
					}
				}
				return len(r.kubelet.Resources()) == len(want) && len(r.sockets()) == len(want)
			})
			r.waitStatus(0, "")
		}
		r.stop()
		if len(r.sockets())+len(r.panics.all()) > 0 {
			t.Errorf("sockets %v, panics %v", r.sockets(), r.panics.all())
		}
	})
}

func TestALateListNeverDropsAHealthyID(t *testing.T) {
	t.Parallel()
	r := newRig(t, startKubelet(t, kubelettest.Options{}), deviceplugin.Options{}).run()
	r.offer(numbered(0), "a", "b")
	r.DelayLists()
	r.Set(numbered(0), healthy("a"), false)
	r.waitDevices(numbered(0), append(healthy("a"), deviceplugin.Device{ID: "b"}))
	r.waitDevices(numbered(0), healthy("a"))
}

func TestAListBehindAStalledOneNeverDropsAHealthyID(t *testing.T) {
	t.Parallel()
	options := deviceplugin.Options{OnListed: func(string, []deviceplugin.Device) {}}
	r := newRig(t, startKubelet(t, kubelettest.Options{Checkpoint: 3 * time.Second}), options).run()
	ids := longList()
	r.offer(stick, "a")
	r.Set(stick, healthy(ids...), false)
	r.wait("the long list to be under way", func() bool { return r.BytesSent(stick) > 10_000 })
	r.Set(stick, healthy(ids[:999]...), false)
	r.waitDevices(stick, append(healthy(ids[:999]...), deviceplugin.Device{ID: ids[999]}))
}
