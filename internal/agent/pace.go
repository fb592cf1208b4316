package agent

import "time"

// The bounds of every retry. The upper one lets work catch up within seconds of a fault's end.
const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 4 * time.Second
)

// pace allows a burst of actions at once, and then one in each interval.
type pace struct {
	burst    int
	interval time.Duration
	// clearAt is when all spending so far is paid off.
	clearAt time.Time
}

// wait returns how long the next action must wait.
func (p *pace) wait(now time.Time) time.Duration {
	if !p.clearAt.After(now) {
		return 0
	}
	return max(0, p.clearAt.Sub(now)-time.Duration(p.burst-1)*p.interval)
}

// spend records an action. One that could not wait adds no debt beyond a whole burst.
func (p *pace) spend(now time.Time) {
	debt := max(0, p.clearAt.Sub(now))
	p.clearAt = now.Add(min(debt+p.interval, time.Duration(p.burst)*p.interval))
}
