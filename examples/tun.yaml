# Gives /dev/net/tun to unprivileged pods, such as VPN clients. To create an interface as well as open the
# device, a container must run as root with the capability NET_ADMIN.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: tun
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: |
      udevRules:
      - SUBSYSTEM=="misc", KERNEL=="tun"
      permissions: rw
  # How many containers on each node may have the device at once.
  capacity: 100
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tun
spec:
  selector:
    matchLabels: {app: tun}
  template:
    metadata:
      labels: {app: tun}
    spec:
      containers:
        - name: main
          image: busybox:1
          command:
            - sh
            - -ec
            - |
              exec 3<>/dev/net/tun
              echo "user $(id -u) opened /dev/net/tun"
              trap 'exit 0' TERM
              sleep 2147483647 & wait
          resources:
            limits:
              akri.sh/tun: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
