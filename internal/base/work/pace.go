package work

import "time"

// Pace allows a burst of actions at once, and then one in each interval.
type Pace struct {
	Burst    int
	Interval time.Duration
	// clearAt is when all spending so far is paid off.
	clearAt time.Time
}

// Wait returns how long the next action must wait.
func (p *Pace) Wait(now time.Time) time.Duration {
	if !p.clearAt.After(now) {
		return 0
	}
	return max(0, p.clearAt.Sub(now)-time.Duration(p.Burst-1)*p.Interval)
}

// Spend records an action. One that could not wait adds no debt beyond a whole burst.
func (p *Pace) Spend(now time.Time) {
	debt := max(0, p.clearAt.Sub(now))
	p.clearAt = now.Add(min(debt+p.Interval, time.Duration(p.Burst)*p.Interval))
}
