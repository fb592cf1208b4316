# A Prometheus rule file, which the chart wraps in a PrometheusRule.
# It expects targets to have the labels namespace and pod, and the agents' node too.
groups:
  - name: petiole-agent
    rules:
      - alert: PetioleConfigurationFailing
        expr: max by (node, configuration_namespace, configuration) (petiole_configuration_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Configuration {{ $labels.configuration_namespace }}/{{ $labels.configuration }} fails on {{ $labels.node }}
          description: kubectl petiole why -n {{ $labels.configuration_namespace }} configuration/{{ $labels.configuration }}
      - alert: PetioleCheckFailing
        expr: max by (node, check) (petiole_check_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} fails its check {{ $labels.check }}
          description: kubectl get agentstatus {{ $labels.node }} -o yaml
      - alert: PetioleAllocationsRefused
        expr: sum by (node) (increase(petiole_allocations_total{result="refused"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A pod on {{ $labels.node }} was refused its device, and has failed
          description: kubectl get pods -A --field-selector status.phase=Failed,spec.nodeName={{ $labels.node }}
      - alert: PetiolePanicked
        # An agent's series begins with its first panic, which increase() does not see.
        expr: >-
          count by (namespace, pod) (increase(petiole_panics_total[15m]) > 0
          or (petiole_panics_total > 0 unless last_over_time(petiole_panics_total[1h] offset 15m)))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} recovered from a panic, which is a bug in Petiole"
          description: kubectl logs -n {{ $labels.namespace }} {{ $labels.pod }}
  - name: petiole-controller
    rules:
      - alert: PetioleAgentDown
        expr: max by (node) (petiole_agent_stale) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} is absent or cannot work, so no pod there gets a device
          description: kubectl petiole doctor
      - alert: PetioleHeldDeviceAbsent
        expr: >-
          max by (configuration_namespace, device) (petiole_device_present) == 0
          and max by (configuration_namespace, device) (petiole_device_slots_used) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Device {{ $labels.configuration_namespace }}/{{ $labels.device }} is gone, and a pod still holds it
          description: kubectl petiole devices -n {{ $labels.configuration_namespace }}
      # In these two, last_over_time bridges a change of leader, which would otherwise end the alert.
      - alert: PetioleDeviceLost
        expr: >-
          max by (configuration_namespace, configuration, device, device_name, address, nodes)
          (last_over_time(petiole_lost_device_last_seen_timestamp_seconds[2m]))
          unless on (configuration_namespace, device) petiole_device_slots_used > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Device {{ $labels.configuration_namespace }}/{{ $labels.device }}
            {{- with $labels.device_name }} ({{ . }}){{ end }}{{ with $labels.address }} at {{ . }}{{ end }}
            is lost, and was last seen on {{ $labels.nodes }} at {{ $value | humanizeTimestamp }}
          description: kubectl petiole why -n {{ $labels.configuration_namespace }} configuration/{{ $labels.configuration }}
      - alert: PetioleConfigurationNotReady
        # An agent that is down has an alert of its own, in place of one for each Configuration.
        expr: >-
          max by (configuration_namespace, configuration) (
          last_over_time(petiole_configuration_condition{condition="Ready", status!="True", reason!="AgentsAbsent"}[2m])
          or (petiole_configuration_condition{condition="Ready", reason="AgentsAbsent"} unless on () petiole_agent_stale == 1))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Configuration {{ $labels.configuration_namespace }}/{{ $labels.configuration }} is not Ready
          description: kubectl petiole why -n {{ $labels.configuration_namespace }} configuration/{{ $labels.configuration }}
      - alert: PetioleControllerDown
        expr: absent(petiole_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No controller leads, so brokers and status are not kept up
          description: kubectl petiole doctor
