# For `promtool test rules`, beside the rules that the chart renders. Each alert has a case that fires and one that must not.
rule_files: [rules.yaml]
tests:
  - name: a Configuration fails
    interval: 1m
    input_series:
      - {series: 'petiole_configuration_failing{node="a",configuration_namespace="home",configuration="zigbee"}', values: 1x10}
      - {series: 'petiole_configuration_failing{node="b",configuration_namespace="home",configuration="zigbee"}', values: 0x7 1 1 1}
    alert_rule_test:
      - alertname: PetioleConfigurationFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, configuration_namespace: home, configuration: zigbee}
            exp_annotations:
              summary: Configuration home/zigbee fails on a
              description: kubectl petiole why -n home configuration/zigbee
  - name: a check fails
    interval: 1m
    input_series:
      - {series: 'petiole_check_failing{node="a",check="state-file"}', values: 1x15}
      - {series: 'petiole_check_failing{node="a",check="api"}', values: 0x7 1x7}
    alert_rule_test:
      - alertname: PetioleCheckFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, check: state-file}
            exp_annotations:
              summary: The agent on a fails its check state-file
              description: kubectl get agentstatus a -o yaml
  - name: a pod is refused
    interval: 1m
    input_series:
      - {series: 'petiole_allocations_total{node="a",result="refused"}', values: 0x5 1x30}
      - {series: 'petiole_allocations_total{node="b",result="granted"}', values: 0+1x35}
    alert_rule_test:
      - alertname: PetioleAllocationsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: A pod on a was refused its device, and has failed
              description: kubectl get pods -A --field-selector status.phase=Failed,spec.nodeName=a
      - {alertname: PetioleAllocationsRefused, eval_time: 30m}
  - name: panics, of which an agent's first begins its series
    interval: 1m
    input_series:
      - {series: 'petiole_panics_total{namespace="p",pod="agent",where="udev"}', values: _x20 1x40}
      - {series: 'petiole_panics_total{namespace="p",pod="controller"}', values: 0x20 1x40}
      - {series: 'petiole_panics_total{namespace="p",pod="calm"}', values: 0x60}
      - {series: 'petiole_panics_total{namespace="p",pod="was-cut-off"}', values: 1 1 _x20 1x40}
    alert_rule_test:
      - alertname: PetiolePanicked
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: p, pod: agent}
            exp_annotations: {summary: "agent recovered from a panic, which is a bug in Petiole", description: kubectl logs -n p agent}
          - exp_labels: {severity: warning, namespace: p, pod: controller}
            exp_annotations: {summary: "controller recovered from a panic, which is a bug in Petiole", description: kubectl logs -n p controller}
      - {alertname: PetiolePanicked, eval_time: 50m}
  - name: an agent is down, and another is being upgraded
    interval: 1m
    input_series:
      - {series: 'petiole_agent_stale{node="a"}', values: 1x10}
      - {series: 'petiole_agent_stale{node="b"}', values: 0x8 1 1}
    alert_rule_test:
      - alertname: PetioleAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: The agent on a is absent or cannot work, so no pod there gets a device
              description: kubectl petiole doctor
  - name: devices are unplugged, held or not
    interval: 1m
    input_series:
      - {series: 'petiole_device_present{configuration_namespace="home",configuration="z",device="held"}', values: 0x10}
      - {series: 'petiole_device_slots_used{configuration_namespace="home",configuration="z",device="held"}', values: 1x10}
      - {series: 'petiole_device_present{configuration_namespace="home",configuration="z",device="idle"}', values: 0x10}
      - {series: 'petiole_device_slots_used{configuration_namespace="home",configuration="z",device="idle"}', values: 0x10}
      - {series: 'petiole_device_present{configuration_namespace="home",configuration="z",device="well"}', values: 1x10}
      - {series: 'petiole_device_slots_used{configuration_namespace="home",configuration="z",device="well"}', values: 1x10}
    alert_rule_test:
      - alertname: PetioleHeldDeviceAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, configuration_namespace: home, device: held}
            exp_annotations:
              summary: Device home/held is gone, and a pod still holds it
              description: kubectl petiole devices -n home
  - name: devices are lost, and the leader changes at minute 7
    interval: 1m
    input_series:
      - series: 'petiole_lost_device_last_seen_timestamp_seconds{pod="first",configuration_namespace="plant",configuration="cam",device="dead",device_name="Gate",address="10.0.0.7",nodes="a"}'
        values: 60x6 stale
      - series: 'petiole_lost_device_last_seen_timestamp_seconds{pod="second",configuration_namespace="plant",configuration="cam",device="dead",device_name="Gate",address="10.0.0.7",nodes="a"}'
        values: _x8 60x5 stale
      - {series: 'petiole_lost_device_last_seen_timestamp_seconds{configuration_namespace="home",configuration="z",device="stick",nodes="b"}', values: 120x10 stale}
      - {series: 'petiole_lost_device_last_seen_timestamp_seconds{configuration_namespace="home",configuration="z",device="held",nodes="b"}', values: 60x20}
      - {series: 'petiole_device_slots_used{configuration_namespace="home",configuration="z",device="held"}', values: 1x20}
      - {series: 'petiole_lost_device_last_seen_timestamp_seconds{configuration_namespace="home",configuration="z",device="rebooted",nodes="b"}', values: _x5 60 60 stale}
    alert_rule_test:
      - alertname: PetioleDeviceLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, configuration_namespace: plant, configuration: cam, device: dead, device_name: Gate, address: 10.0.0.7, nodes: a}
            exp_annotations:
              summary: Device plant/dead (Gate) at 10.0.0.7 is lost, and was last seen on a at 1970-01-01 00:01:00 +0000 UTC
              description: kubectl petiole why -n plant configuration/cam
          - exp_labels: {severity: warning, configuration_namespace: home, configuration: z, device: stick, nodes: b}
            exp_annotations:
              summary: Device home/stick is lost, and was last seen on b at 1970-01-01 00:02:00 +0000 UTC
              description: kubectl petiole why -n home configuration/z
      - {alertname: PetioleDeviceLost, eval_time: 16m}
  - name: a Configuration is not Ready for changing reasons, and another's agent is down until it is removed
    interval: 1m
    input_series:
      - {series: 'petiole_configuration_condition{configuration_namespace="p",configuration="cam",condition="Ready",status="False",reason="BrokerImagePull"}', values: 1x7 stale}
      - {series: 'petiole_configuration_condition{configuration_namespace="p",configuration="cam",condition="Ready",status="False",reason="BrokerCrashing"}', values: _x8 1x2 stale}
      - {series: 'petiole_configuration_condition{configuration_namespace="p",configuration="well",condition="Ready",status="True",reason="DevicesFound"}', values: 1x20}
      - {series: 'petiole_configuration_condition{configuration_namespace="p",configuration="far",condition="Ready",status="Unknown",reason="AgentsAbsent"}', values: 1x20}
      - {series: 'petiole_agent_stale{node="a"}', values: 1x10 stale}
    alert_rule_test:
      - alertname: PetioleConfigurationNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, configuration_namespace: p, configuration: cam}
            exp_annotations: {summary: Configuration p/cam is not Ready, description: kubectl petiole why -n p configuration/cam}
      - alertname: PetioleConfigurationNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, configuration_namespace: p, configuration: far}
            exp_annotations: {summary: Configuration p/far is not Ready, description: kubectl petiole why -n p configuration/far}
  - name: the leader goes, and the other does not take over
    interval: 1m
    input_series:
      - {series: 'petiole_leader{pod="first"}', values: 1x10 stale}
      - {series: 'petiole_leader{pod="second"}', values: 0x20}
    alert_rule_test:
      - {alertname: PetioleControllerDown, eval_time: 13m}
      - alertname: PetioleControllerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No controller leads, so brokers and status are not kept up
              description: kubectl petiole doctor
