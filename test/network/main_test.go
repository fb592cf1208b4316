//go:build e2e

// Package network proves discovery against programs that others wrote, each test in network
// namespaces of its own. It needs no lab: run hack/install-peers first.
package network

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
