package agent

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/petiole/petiole/internal/base/version"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const scrapeWait = 2 * time.Second

// metrics counts events as they happen, and derives gauges at each scrape so that none can drift.
type metrics struct {
	agent    *Agent
	registry *prometheus.Registry

	scans        *prometheus.CounterVec
	scanTime     *prometheus.HistogramVec
	allocations  *prometheus.CounterVec
	allocateTime prometheus.Histogram
	panics       *prometheus.CounterVec

	instances, devices, slots, held, failing, apiAvailable, checks, build *prometheus.Desc
}

func newMetrics(a *Agent) *metrics {
	perConfiguration := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"configuration_namespace", "configuration"}, nil)
	}
	m := &metrics{
		agent:    a,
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
		instances: prometheus.NewDesc("akri_instance_count", "Instances of this node.", []string{"configuration", "is_shared"}, nil),
		devices:   perConfiguration("petiole_devices", "Devices that are present."),
		slots:     perConfiguration("petiole_slots", "Slots of the devices that are present."),
		held:      perConfiguration("petiole_slots_held", "Slots that this node's pods hold."),
		failing:   perConfiguration("petiole_configuration_failing", "1 if the Configuration has a fault on this node."),
		apiAvailable: prometheus.NewDesc("petiole_api_available",
			"1 if the API server can be used, 0 in an outage, -1 until that is known.", nil, nil),
		checks: prometheus.NewDesc("petiole_check_failing", "1 if a check of /readyz?verbose fails.", []string{"check"}, nil),
		build:  prometheus.NewDesc("petiole_build_info", "Always 1.", nil, prometheus.Labels{"version": version.String()}),
	}
	m.allocations.WithLabelValues("granted")
	m.allocations.WithLabelValues("refused")
	m.registry.MustRegister(m, m.scans, m.scanTime, m.allocations, m.allocateTime, m.panics,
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

// Describe is part of prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.instances, m.devices, m.slots, m.held, m.failing, m.apiAvailable, m.checks, m.build} {
		out <- desc
	}
}

// Collect is part of prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	gauge(m.build, 1)
	if found := m.agent.health.get(checkAPI); found.unknown {
		gauge(m.apiAvailable, -1)
	} else {
		gauge(m.apiAvailable, oneIf(found.passed()))
	}
	for _, c := range allChecks() {
		found := m.agent.health.get(c)
		gauge(m.checks, oneIf(!found.passed() && !found.unknown), c.name)
	}
	if !m.agent.running.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeWait)
	defer cancel()
	reports, _ := ask(ctx, m.agent, m.agent.inventory.Reports) // Without an answer the series are missing, not zero.
	// Akri's metric has no namespace.
	local, shared := map[string]int{}, map[string]int{}
	for _, report := range reports {
		local[report.Name] += report.Instances - report.Shared
		shared[report.Name] += report.Shared
		gauge(m.devices, report.Devices, report.Namespace, report.Name)
		gauge(m.slots, report.Slots, report.Namespace, report.Name)
		gauge(m.held, report.Held, report.Namespace, report.Name)
		gauge(m.failing, oneIf(report.Reason.Failed()), report.Namespace, report.Name)
	}
	for name := range local {
		gauge(m.instances, local[name], name, "false")
		gauge(m.instances, shared[name], name, "true")
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
