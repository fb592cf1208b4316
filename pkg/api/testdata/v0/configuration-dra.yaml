apiVersion: akri.sh/v0
kind: Configuration
metadata: {name: zigbee, namespace: home}
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: "udevRules: ['KERNEL==\"ttyUSB*\"']\n"
  capacity: 1
  allocation: DRA
status:
  resourceName: akri.sh/zigbee
  deviceClassName: zigbee.home.akri.sh
  observedGeneration: 1
  conditions:
    - {type: Published, status: "True", reason: OK, message: "", observedGeneration: 1, lastTransitionTime: "2026-12-01T08:00:00Z"}
  devices: 1
  nodes: 1
  slotsUsed: 1
  slotsFree: 0
