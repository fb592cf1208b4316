# Gives /dev/fuse to an unprivileged pod. Without Petiole, opening it takes a privileged container.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: fuse
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: |
      udevRules:
      - SUBSYSTEM=="misc", KERNEL=="fuse"
  # How many containers on each node may have the device at once.
  capacity: 10
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fuse
spec:
  selector:
    matchLabels: {app: fuse}
  template:
    metadata:
      labels: {app: fuse}
    spec:
      containers:
        - name: main
          image: busybox:1
          command:
            - sh
            - -ec
            - |
              ls -l "$UDEV_DEVNODE"
              exec 3<>"$UDEV_DEVNODE"
              echo "user $(id -u) opened $UDEV_DEVNODE"
              trap 'exit 0' TERM
              sleep 2147483647 & wait
          resources:
            limits:
              akri.sh/fuse: 1
          securityContext:
            # Root, with no capability, also opens it on a runtime without CDI. With CDI any user will do.
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
