package deviceplugin

import "time"

// MaxRegistering is how many registrations run at once.
const MaxRegistering = maxRegistering

// ShortenDeadlines lets tests reach the deadlines for a call, a Register and a stream.
func (s *Server) ShortenDeadlines() {
	s.timing.call, s.timing.register, s.timing.open = 300*time.Millisecond, 300*time.Millisecond, 300*time.Millisecond
}

// NeverPoll leaves only inotify to notice a change, once the backoff has grown.
func (s *Server) NeverPoll() { s.timing.poll, s.timing.backstop = time.Hour, time.Hour }

// WaitLongAtExit keeps a busy machine from cutting a handover short.
func (s *Server) WaitLongAtExit() { s.timing.exit, s.timing.quiet = time.Minute, 200*time.Millisecond }

// Stalled runs work while the Server can do nothing.
func (s *Server) Stalled(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

// Remembered counts what the Server keeps per resource.
func (s *Server) Remembered() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.resources) + len(s.sockets) + len(s.failures) + s.queue.held.Len() + s.queue.others.Len()
}

// LengthenOpenDeadline leaves a test the time to open the stream itself.
func (s *Server) LengthenOpenDeadline() { s.timing.open = time.Minute }

func (s Status) Pending() int { return s.pending }

// DelayLists keeps the next list waiting until it is late.
func (s *Server) DelayLists() {
	s.pace.lock <- struct{}{}
	time.AfterFunc(2*lateList, func() { <-s.pace.lock })
}

// BytesSent counts what the kubelet's connection for a resource has carried.
func (s *Server) BytesSent(resource string) int64 {
	s.mu.Lock()
	socket := s.resources[resource].session.socket
	s.mu.Unlock()
	socket.mu.Lock()
	defer socket.mu.Unlock()
	return socket.conns[0].written.Load()
}
