package order

import "golang.org/x/sys/unix"

// Now is on the clock by which /proc gives a process's start.
func Now() Uptime {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel that Go runs on has this clock.
	return Uptime(now.Nano())
}
