package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/pkg/api"
)

const (
	scanBurst, scanInterval = 5, 2 * time.Second
	// scanTime is for one question, including the wait for its turn.
	scanTime = 30 * time.Second
	// defaultScanKeep is how long an answer waits for an asker who may have gone.
	defaultScanKeep = 15 * time.Second
)

// scans answers the request in this node's AgentStatus. It rides on the report's watch and writes, and runs
// nothing between requests.
type scans struct {
	options Options
	core    loop.Owned[*core]
	health  *health.Monitor
	// changed has the AgentStatus written.
	changed func()
	pace    *rate.Limiter
	// turn is held by the one scan that runs. A read of sysfs can block, and cannot be cancelled.
	turn    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	current *scanJob
}

type scanJob struct {
	request api.ScanRequest
	cancel  context.CancelFunc
	expiry  *time.Timer
	reply   *api.ScanReply
	expired bool
}

func newScans(options Options, owned loop.Owned[*core], monitor *health.Monitor, changed func()) *scans {
	if options.ScanKeep == 0 {
		options.ScanKeep = defaultScanKeep
	}
	return &scans{
		options: options, core: owned, health: monitor, changed: changed,
		pace: rate.NewLimiter(rate.Every(scanInterval), scanBurst), turn: make(chan struct{}, 1),
	}
}

// observe starts on a new request, and drops any other. request is nil if there is none.
func (s *scans) observe(ctx context.Context, request *api.ScanRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isCurrent(request) {
		return
	}
	if s.current != nil {
		s.current.cancel()
		s.current.expiry.Stop()
		s.current = nil
	}
	if request == nil {
		return
	}
	job := &scanJob{request: *request}
	ctx, job.cancel = context.WithTimeoutCause(ctx, scanTime, fmt.Errorf("a node scans for at most %s", scanTime))
	job.expiry = time.AfterFunc(scanTime+s.options.ScanKeep, func() { s.update(job, func() { job.expired = true }) })
	s.current = job
	s.running.Go(func() {
		reply := scan.Reply(job.request, func(question scan.Question) (scan.Answer, error) { return s.answer(ctx, question) })
		s.update(job, func() {
			job.reply = reply
			job.expiry.Reset(s.options.ScanKeep)
		})
	})
}

func (s *scans) isCurrent(request *api.ScanRequest) bool {
	return request != nil && s.current != nil && s.current.request == *request
}

func (s *scans) update(job *scanJob, change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == job {
		change()
		s.changed()
	}
}

func (s *scans) stop(ctx context.Context) {
	s.observe(ctx, nil)
	s.running.Wait()
}

// fill puts the reply beside its request, or removes a request that was abandoned.
func (s *scans) fill(status *api.AgentStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.isCurrent(status.Spec.Scan):
	case s.current.expired:
		status.Spec.Scan = nil
	default:
		status.Status.Scan = s.current.reply
	}
}

func (s *scans) answer(ctx context.Context, question scan.Question) (answer scan.Answer, err error) {
	if s.options.NewHandlers == nil {
		return answer, errors.New("this agent does not scan")
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return answer, fmt.Errorf("an earlier scan is stuck, perhaps on a device that does not answer: %w", context.Cause(ctx))
	}
	if err := s.pace.Wait(ctx); err != nil {
		return answer, err
	}
	s.options.Log.Info("scanning on request", "list", question.List != nil, "suggest", question.Suggest != "", "queries", len(question.Try))
	err = async.Guard(func() (err error) {
		host := scan.Host{Root: s.options.HostRoot}
		host.Handlers, err = s.options.NewHandlers()
		if err == nil && question.List != nil {
			host.Offered, err = loop.Ask(ctx, s.core, (*core).offered)
		}
		if err == nil {
			answer, err = host.Answer(ctx, question)
		}
		return err
	})
	if async.Panicked(err) != nil {
		s.health.Panicked("scan", nil, err)
	}
	return answer, err
}

func (c *core) offered() (offered []scan.Offered) {
	for _, key := range c.inventory.InstanceKeys() {
		if d := c.inventory.Device(key); d.Present {
			offered = append(offered, scan.Offered{Configuration: d.Config.Key, Device: d.Found})
		}
	}
	return offered
}
