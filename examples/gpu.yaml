# Shares an Intel or AMD GPU's render device among unprivileged pods, for video transcoding.
# The device file keeps its name, since libva looks that up in sysfs.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: gpu
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: |
      udevRules:
      - SUBSYSTEM=="drm", KERNEL=="renderD*", DRIVERS=="i915|xe|amdgpu"
      permissions: rw
  # How many containers may have each GPU at once.
  capacity: 5
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu
spec:
  selector:
    matchLabels: {app: gpu}
  template:
    metadata:
      labels: {app: gpu}
    spec:
      containers:
        - name: main
          image: busybox:1
          command:
            - sh
            - -ec
            - |
              exec 3<>"$UDEV_DEVNODE"
              echo "user $(id -u) opened $UDEV_DEVNODE"
              trap 'exit 0' TERM
              sleep 2147483647 & wait
          resources:
            limits:
              akri.sh/gpu: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
