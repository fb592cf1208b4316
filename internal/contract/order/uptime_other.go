//go:build !linux

package order

import "time"

// Now is the wall time, since there is no container to compare it with.
func Now() Uptime { return Uptime(time.Now().UnixNano()) }
