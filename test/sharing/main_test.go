//go:build e2e

// Package sharing tests network devices that several nodes see, on a lab of three nodes.
package sharing

import (
	"os"
	"testing"

	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainOn(3, m, &cluster)) }
