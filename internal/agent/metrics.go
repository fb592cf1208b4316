package agent

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// metrics counts events as they happen.
type metrics struct {
	registry *prometheus.Registry

	scans        *prometheus.CounterVec
	scanTime     *prometheus.HistogramVec
	allocations  *prometheus.CounterVec
	allocateTime prometheus.Histogram
	panics       *prometheus.CounterVec
	replugs      *prometheus.CounterVec
}

func newMetrics() *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		scans: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "akri_discovery_response_result", Help: "Answers from discovery handlers.",
		}, []string{"discovery_handler_name", "result"}),
		scanTime: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "akri_discovery_response_time", Help: "Seconds from the start of discovery to its first answer.",
			Buckets: []float64{0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 60},
		}, []string{"configuration"}),
		allocations: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "petiole_allocations_total", Help: "Allocate calls from the kubelet.",
		}, []string{"result"}),
		allocateTime: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "petiole_allocate_seconds", Help: "Time to grant a slot, saving included.",
			Buckets: []float64{0.001, 0.005, 0.025, 0.1, 0.5, 2.5},
		}),
		panics: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "petiole_panics_total", Help: "Panics that were recovered.",
		}, []string{"where"}),
		replugs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "petiole_replugs_total", Help: "Devices that came back under a running pod, by whether its containers followed.",
		}, []string{"result"}),
	}
	m.allocations.WithLabelValues("granted")
	m.allocations.WithLabelValues("refused")
	m.replugs.WithLabelValues(replugFollowed)
	m.replugs.WithLabelValues(replugFailed)
	m.registry.MustRegister(m.scans, m.scanTime, m.allocations, m.allocateTime, m.panics, m.replugs,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) observeScan(report discovery.Report) {
	result := "Success"
	if report.Err != nil {
		result = "Fail"
	}
	m.scans.WithLabelValues(report.Handler, result).Inc()
	if report.Took > 0 {
		m.scanTime.WithLabelValues(report.Key.Name).Observe(report.Took.Seconds())
	}
}

func (m *metrics) forget(key api.Key) { m.scanTime.DeleteLabelValues(key.Name) }

func (m *metrics) observeAllocate(took time.Duration, refusal error) {
	if refusal != nil {
		m.allocations.WithLabelValues("refused").Inc()
		return
	}
	m.allocations.WithLabelValues("granted").Inc()
	m.allocateTime.Observe(took.Seconds())
}

func (m *metrics) countPanic(where string) { m.panics.WithLabelValues(where).Inc() }
