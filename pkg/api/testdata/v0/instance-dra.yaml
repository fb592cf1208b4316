apiVersion: akri.sh/v0
kind: Instance
metadata:
  name: zigbee-0a1b2c
  namespace: home
  labels: {seen-by.akri.sh/edge-1: "true"}
spec:
  configurationName: zigbee
  cdiName: akri.sh/zigbee=0a1b2c
  capacity: 1
  shared: false
  nodes: [edge-1]
  deviceUsage: {zigbee-0a1b2c-0: "C:0a1b2c-0:edge-1"}
  brokerProperties: {UDEV_DEVNODE: /dev/ttyUSB0}
status:
  presence: Present
  identity: {serial: "10c4:ea60:0001", port: 1-1}
  attributes: {vendor: "10c4", product: ea60, serial: "0001", interface: "0"}
  holders:
    - slot: zigbee-0a1b2c-0
      node: edge-1
      resource: zigbee.home.akri.sh
      id: 0a1b2c-0
      resourceClaim: {namespace: home, name: hub-radio, uid: 5c1d0000-0000-4000-8000-000000000001}
      pod: home/hub
      cdi: true
