package pass

import (
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/petiole/petiole/internal/controller/view"
)

func TestAttemptsAreFoundWhateverTheirWording(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock view.Clock
		clock.Set(true)
		w := NewWriter(&clock, Events{}, slog.New(slog.DiscardHandler))
		requests := 0
		write := func(action Action) {
			t.Helper()
			refusal := w.Write(action, func() error { requests++; return nil })
			if refusal != nil {
				t.Fatal(refusal)
			}
		}
		write(CreatePod.On("a"))

		original := *DeletePod
		defer func() { *DeletePod = original }()
		*DeletePod = *CreatePod // Now both operations read the same.
		w.Begin()
		if !w.MaybeDone(CreatePod.On("a")) || w.MaybeDone(CreatePod.On("b")) || w.MaybeDone(DeletePod.On("a")) {
			t.Error("the attempt is lost, or taken for another")
		}
		write(CreatePod.On("a"))
		write(DeletePod.On("a"))
		if requests != 2 {
			t.Errorf("%d requests, want one to create and one to delete", requests)
		}

		w.Begin()
		w.Begin()
		if w.MaybeDone(CreatePod.On("a")) {
			t.Error("the attempt outlasts a pass that did not ask for it")
		}
	})
}
