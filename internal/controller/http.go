package controller

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/daemon"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Handler serves /metrics, /healthz and /readyz. Neither check depends on the API server or the
// lease: a restart would fix neither, and a rollout needs the new pod ready while the old one leads.
func (c *Controller) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(c.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { daemon.Reply(w, http.StatusOK, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		availability, failures := c.availability.Load(), c.options.Client.WatchErrors()
		lines := []string{
			fmt.Sprint("leading: ", c.leading.Load() != nil),
			fmt.Sprint("api available: ", availability.Status, " ", text.Printable(availability.Cause)),
		}
		for _, name := range slices.Sorted(maps.Keys(failures)) {
			lines = append(lines, "watch of "+name+": "+text.Printable(failures[name].Error()))
		}
		daemon.Reply(w, http.StatusOK, strings.Join(lines, "\n")+"\nok\n")
	})
	return mux
}

// metrics derives gauges from the view at each scrape, so that none can drift.
type metrics struct {
	// leading returns nil while the controller stands by.
	leading      func() *term
	availability func() *kube.Availability
	registry     *prometheus.Registry
	panics       prometheus.Counter

	brokers, present, slots, used, info, stale, leader, apiAvailable *prometheus.Desc
	condition, lostCount, lostAt                                     *prometheus.Desc
}

func newMetrics(leading func() *term, availability func() *kube.Availability) *metrics {
	perDevice := []string{"configuration_namespace", "configuration", "device"}
	described := []string{"configuration_namespace", "configuration", "device", "device_name", "address"}
	m := &metrics{
		leading: leading, availability: availability, registry: prometheus.NewRegistry(),
		panics:  prometheus.NewCounter(prometheus.CounterOpts{Name: "petiole_panics_total", Help: "Panics that were recovered."}),
		brokers: prometheus.NewDesc("akri_broker_pod_count", "Broker pods that have not ended.", []string{"configuration", "node"}, nil),
		present: prometheus.NewDesc("petiole_device_present", "1 if some node sees the device.", perDevice, nil),
		slots:   prometheus.NewDesc("petiole_device_slots", "The device's capacity.", perDevice, nil),
		used:    prometheus.NewDesc("petiole_device_slots_used", "The device's taken slots.", perDevice, nil),
		stale:   prometheus.NewDesc("petiole_agent_stale", "1 if the node's agent is absent, or cannot work.", []string{"node"}, nil),
		leader:  prometheus.NewDesc("petiole_leader", "1 while this process holds the lease.", nil, nil),
		info:    prometheus.NewDesc("petiole_device_info", "1, with a network device's name and address.", described, nil),
		condition: prometheus.NewDesc("petiole_configuration_condition", "1 for the present status and reason of each condition.",
			[]string{"configuration_namespace", "configuration", "condition", "status", "reason"}, nil),
		lostCount: prometheus.NewDesc("petiole_lost_devices", "Devices that were lost, and are neither back nor dismissed.",
			[]string{"configuration_namespace", "configuration"}, nil),
		lostAt: prometheus.NewDesc("petiole_lost_device_last_seen_timestamp_seconds", "When a lost device was last seen.",
			slices.Concat(described, []string{"nodes"}), nil),
		apiAvailable: prometheus.NewDesc("petiole_api_available",
			"1 if the API server can be used, 0 in an outage, -1 until that is known.", nil, nil),
	}
	m.registry.MustRegister(m, m.panics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Describe is part of prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		m.brokers, m.present, m.slots, m.used, m.info, m.stale, m.leader, m.apiAvailable, m.condition, m.lostCount, m.lostAt,
	} {
		out <- desc
	}
}

// Collect is part of prometheus.Collector. Without a synced view the cluster's series are missing, not old.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	oneIf := map[bool]int{true: 1}
	t := m.leading()
	gauge(m.leader, oneIf[t != nil])
	gauge(m.apiAvailable, map[metav1.ConditionStatus]int{metav1.ConditionTrue: 1, metav1.ConditionUnknown: -1}[m.availability().Status])
	if t == nil || !t.clock.Running() {
		return
	}
	for placement, count := range t.brokers.CountPods() {
		gauge(m.brokers, count, placement.Configuration, placement.Node)
	}
	for _, device := range t.instances.All() {
		labels := []string{device.Namespace, device.Spec.ConfigurationName, device.Name}
		gauge(m.present, oneIf[device.Status.Presence != api.Absent && len(device.Spec.Nodes) > 0], labels...)
		gauge(m.slots, device.Spec.Capacity, labels...)
		gauge(m.used, slotsUsed(device), labels...)
		if name, address := contract.NameAndAddress(device.Spec.BrokerProperties); name != "" || address != "" {
			gauge(m.info, 1, append(labels, name, address)...)
		}
	}
	for _, config := range t.configurations.All() {
		for _, c := range config.Status.Conditions {
			gauge(m.condition, 1, config.Namespace, config.Name, c.Type, string(c.Status), c.Reason)
		}
		lost := contract.LostDevices(config)
		gauge(m.lostCount, len(lost), config.Namespace, config.Name)
		for _, d := range lost {
			out <- prometheus.MustNewConstMetric(m.lostAt, prometheus.GaugeValue, float64(d.LastSeen.Unix()),
				config.Namespace, config.Name, d.Name, d.DisplayName, d.Address, strings.Join(d.Nodes, ","))
		}
	}
	for _, state := range t.agents.states() {
		gauge(m.stale, oneIf[state.stale != ""], state.node.Name)
	}
}
