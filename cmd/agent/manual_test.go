package main

import (
	"io"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/manualtest"
)

func TestTheReferenceHasEveryFlag(t *testing.T) {
	var help strings.Builder
	if err := run(t.Context(), []string{"--help"}, func(string) string { return "" }, io.Discard, &help); err != nil {
		t.Fatal(err)
	}
	manualtest.CheckFlags(t, "Agent flags", help.String())
}
