package inventory_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/testkit/inventorytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	pooled, own = inventorytest.Pooled, inventorytest.Own
	id0, id1    = inventorytest.ID0, inventorytest.ID1
)
