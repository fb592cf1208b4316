apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: cam
  namespace: plant
  annotations:
    akri.sh/dismissed: cam-91d0aa@2026-03-01T08:00:00Z
spec:
  discoveryHandler:
    name: onvif
status:
  devices: 1
  nodes: 2
  slotsFree: 1
  slotsUsed: 0
  discoveryHash: 5f1c0a7be2d94c36
  knownDevices:
    - {name: cam-03b7c1, displayName: Hall, address: 10.0.0.8, identity: "shared::hall", nodes: [node1, node2]}
  lostDevices:
    - {name: cam-7e55f2, displayName: Gate, address: 10.0.0.7, identity: "shared::gate", nodes: [node2], lastSeen: "2026-03-02T09:30:00Z"}
