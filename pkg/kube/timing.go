package kube

import "time"

// Together these keep three promises: watches are in step 10 s after the API server returns, 20 s
// after packets stop being dropped, and 60 s after their connection dies in silence.
const (
	// requestTimeout is the default deadline of a call. It also bounds a dial.
	requestTimeout = 10 * time.Second
	// pageTimeout bounds one page of a list. Large clusters and slow networks need more than a call.
	pageTimeout = 45 * time.Second

	retryMin = 200 * time.Millisecond
	retryMax = 5 * time.Second

	// overloadDoubt is how long a 429 is taken to explain the failures after it. A server whose
	// storage is being restored sends them too.
	overloadDoubt = time.Minute

	// A connection is pinged after pingAfter of silence, by HTTP/2 and by TCP, and given up
	// pingTimeout later. Waiting longer would leave recovery to TCP's doubling retransmissions.
	pingAfter   = 10 * time.Second
	pingTimeout = 8 * time.Second

	// Over HTTP/2 a watch lasts from longWatch to twice that.
	longWatch = 5 * time.Minute
	// HTTP/1.1 has no ping, and a stuck proxy still answers TCP's. There a watch lasts from
	// shortWatch to a third more, and is dead if the server has not ended it watchOverrun later.
	shortWatch   = 30 * time.Second
	watchOverrun = 5 * time.Second
)
