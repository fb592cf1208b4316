apiVersion: akri.sh/v0
kind: Instance
metadata:
  name: zigbee-0a1b2c
  namespace: home
spec:
  configurationName: zigbee
  cdiName: akri.sh/zigbee=0a1b2c
  capacity: 1
  shared: false
  nodes: [edge-1]
  brokerProperties: {UDEV_DEVNODE: /dev/ttyUSB0}
status:
  presence: Present
  renamedFile: /dev/ttyUSB0
