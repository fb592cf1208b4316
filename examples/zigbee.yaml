# Gives one Zigbee stick to an unprivileged pod as /dev/zigbee, whatever number the host gives it.
# After a re-plug the stick is back at that path, so on a read error let your program open it again, or exit.
# `kubectl petiole scan` shows your stick's ids and serial.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: zigbee
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: |
      udevRules:
      - SUBSYSTEM=="tty", ATTRS{idVendor}=="10c4", ATTRS{idProduct}=="ea60", ATTRS{serial}=="00112233445566778899aabbccddeeff"
  containerPath: /dev/zigbee
  capacity: 1
  # The controller evicts a pod whose device moves to another node or stays unplugged, or that cannot follow a re-plug.
  strandedPods: {evict: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zigbee
spec:
  # A rolling update would wait forever, since the old pod holds the only slot.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: zigbee}
  template:
    metadata:
      labels: {app: zigbee}
    spec:
      containers:
        - name: main
          image: busybox:1
          command:
            - sh
            - -ec
            - |
              exec 3<>/dev/zigbee
              echo "user $(id -u) opened /dev/zigbee"
              trap 'exit 0' TERM
              sleep 2147483647 & wait
          resources:
            limits:
              akri.sh/zigbee: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
