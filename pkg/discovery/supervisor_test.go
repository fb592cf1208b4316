package discovery

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type discoverFunc func(context.Context, Request, func(Result)) error

func (discoverFunc) Validate(string) ([]string, error) { return nil, nil }

func (f discoverFunc) Discover(ctx context.Context, request Request, report func(Result)) error {
	return f(ctx, request, report)
}

func supervise(t *testing.T, handler discoverFunc) *Supervisor {
	t.Helper()
	s, err := NewSupervisor(Handlers{"test": handler})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func listOf(id string) Result { return Result{Devices: []Device{{ID: id}}} }

func TestPanickingHandlerIsRetriedForEverWithCappedBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		s := supervise(t, func(ctx context.Context, request Request, report func(Result)) error {
			if request.Details == "bad" {
				calls.Add(1)
				panic("boom")
			}
			report(listOf("good"))
			<-ctx.Done()
			return nil
		})
		s.Start(t.Context(), api.Key{Name: "bad"}, "test", Request{Details: "bad"})
		s.Start(t.Context(), api.Key{Name: "good"}, "test", Request{})
		synctest.Wait()
		reports := s.Take()
		for _, report := range reports {
			if panicked := async.Panicked(report.Err) != nil; panicked != (report.Key.Name == "bad") || len(reports) != 2 {
				t.Errorf("the reports are %+v", reports)
			}
		}
		time.Sleep(time.Hour)
		if n := calls.Load(); n < int64(time.Hour/lastRetry) || n > 2*int64(time.Hour/lastRetry)+10 {
			t.Errorf("it was called %d times in an hour", n)
		}
	})
}

func TestOnlyAChangedRequestRestartsAndOldReportsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		s := supervise(t, func(ctx context.Context, request Request, report func(Result)) error {
			calls.Add(1)
			report(listOf(request.Details))
			<-ctx.Done()
			report(listOf("late"))
			return nil
		})
		for _, details := range []string{"old", "old", "new", "new"} {
			s.Start(t.Context(), api.Key{Name: "x"}, "test", Request{Details: details})
			synctest.Wait()
		}
		if reports := s.Take(); calls.Load() != 2 || len(reports) != 1 || reports[0].Devices[0].ID != "new" {
			t.Errorf("%d calls gave %+v", calls.Load(), reports)
		}
	})
}

func TestSlowReaderGetsTheLatestListAndThenTheFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, func(ctx context.Context, _ Request, report func(Result)) error {
			for _, result := range []Result{listOf("first"), {Err: errors.New("early")}, listOf("last"), {Err: errors.New("late")}} {
				report(result)
			}
			<-ctx.Done()
			return nil
		})
		s.Start(t.Context(), api.Key{Name: "x"}, "test", Request{})
		synctest.Wait()
		<-s.Ready()
		if r := s.Take(); len(r) != 2 || r[0].Devices[0].ID != "last" || r[0].Took == 0 || r[1].Err.Error() != "late" {
			t.Errorf("the reports are %+v", r)
		}
	})
}

func TestUnknownHandlerIsNamedBesideTheKnownOnes(t *testing.T) {
	_, faults := Handlers{"udev": discoverFunc(nil)}.Validate(&api.ConfigurationSpec{DiscoveryHandler: api.DiscoveryHandler{Name: "Udev"}})
	want := `spec.discoveryHandler.name: no such discovery handler: "Udev" is not one of udev`
	if len(faults) != 1 || !errors.Is(faults[0], ErrNoHandler) || faults[0].Error() != want {
		t.Errorf("the faults are %v", faults)
	}
}
