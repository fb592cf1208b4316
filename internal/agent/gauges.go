package agent

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/version"
	"github.com/petiole/petiole/internal/inventory"
)

const scrapeWait = 2 * time.Second

// gauges are derived at each scrape, so that none can drift.
type gauges struct {
	health    *health.Monitor
	inventory loop.Owned[*inventory.Inventory]

	instances, devices, slots, held, failing, apiAvailable, checks, build *prometheus.Desc
}

func newGauges(monitor *health.Monitor, inv loop.Owned[*inventory.Inventory]) *gauges {
	perConfiguration := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"configuration_namespace", "configuration"}, nil)
	}
	return &gauges{
		health:    monitor,
		inventory: inv,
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
}

// Describe is part of prometheus.Collector.
func (g *gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{g.instances, g.devices, g.slots, g.held, g.failing, g.apiAvailable, g.checks, g.build} {
		out <- desc
	}
}

// Collect is part of prometheus.Collector.
func (g *gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	gauge(g.build, 1)
	if result := g.health.Get(health.API); result.Unknown {
		gauge(g.apiAvailable, -1)
	} else {
		gauge(g.apiAvailable, oneIf(result.Passed()))
	}
	for _, c := range health.All() {
		gauge(g.checks, oneIf(g.health.Get(c).Failed()), c.Name)
	}
	if !g.inventory.Running() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeWait)
	defer cancel()
	reports, _ := loop.Ask(ctx, g.inventory, (*inventory.Inventory).Reports) // Without an answer the series are missing, not zero.
	// Akri's metric has no namespace.
	local, shared := map[string]int{}, map[string]int{}
	for _, report := range reports {
		local[report.Name] += report.Instances - report.Shared
		shared[report.Name] += report.Shared
		gauge(g.devices, report.Devices, report.Namespace, report.Name)
		gauge(g.slots, report.Slots, report.Namespace, report.Name)
		gauge(g.held, report.Held, report.Namespace, report.Name)
		gauge(g.failing, oneIf(report.Reason.Failed()), report.Namespace, report.Name)
	}
	for name := range local {
		gauge(g.instances, local[name], name, "false")
		gauge(g.instances, shared[name], name, "true")
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
