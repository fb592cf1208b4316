package controller

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// metrics derives gauges from the view at each scrape, so that none can drift.
type metrics struct {
	// leading returns nil while the controller stands by.
	leading      func() *caches
	availability func() *kube.Availability
	registry     *prometheus.Registry
	panics       prometheus.Counter

	brokers, present, slots, used, stale, leader, apiAvailable *prometheus.Desc
}

func newMetrics(leading func() *caches, availability func() *kube.Availability) *metrics {
	perDevice := []string{"configuration_namespace", "configuration", "device"}
	m := &metrics{
		leading: leading, availability: availability, registry: prometheus.NewRegistry(),
		panics:       prometheus.NewCounter(prometheus.CounterOpts{Name: "petiole_panics_total", Help: "Panics that were recovered."}),
		brokers:      prometheus.NewDesc("akri_broker_pod_count", "Broker pods that have not ended.", []string{"configuration", "node"}, nil),
		present:      prometheus.NewDesc("petiole_device_present", "1 if some node sees the device.", perDevice, nil),
		slots:        prometheus.NewDesc("petiole_device_slots", "The device's capacity.", perDevice, nil),
		used:         prometheus.NewDesc("petiole_device_slots_used", "The device's taken slots.", perDevice, nil),
		stale:        prometheus.NewDesc("petiole_agent_stale", "1 if the node's agent is absent, or cannot work.", []string{"node"}, nil),
		leader:       prometheus.NewDesc("petiole_leader", "1 while this process holds the lease.", nil, nil),
		apiAvailable: prometheus.NewDesc("petiole_api_available", "1 if the API server can be used, 0 in an outage, -1 until that is known.", nil, nil),
	}
	m.registry.MustRegister(m, m.panics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Describe is part of prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.brokers, m.present, m.slots, m.used, m.stale, m.leader, m.apiAvailable} {
		out <- desc
	}
}

// Collect is part of prometheus.Collector. Without a synced view the cluster's series are missing, not old.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	oneIf := map[bool]int{true: 1}
	c := m.leading()
	gauge(m.leader, oneIf[c != nil])
	gauge(m.apiAvailable, map[metav1.ConditionStatus]int{metav1.ConditionTrue: 1, metav1.ConditionUnknown: -1}[m.availability().Status])
	if c == nil || !c.clock.Running() {
		return
	}
	for placement, count := range c.brokers.CountPods() {
		gauge(m.brokers, count, placement.Configuration, placement.Node)
	}
	for _, device := range c.instances.All() {
		labels := []string{device.Namespace, device.Spec.ConfigurationName, device.Name}
		gauge(m.present, oneIf[device.Status.Presence != api.Absent && len(device.Spec.Nodes) > 0], labels...)
		gauge(m.slots, device.Spec.Capacity, labels...)
		gauge(m.used, slotsUsed(device), labels...)
	}
	for _, state := range c.agents.states() {
		gauge(m.stale, oneIf[state.stale != ""], state.node.Name)
	}
}
