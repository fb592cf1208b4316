# Gives a webcam to an unprivileged pod, with all of its video and sound device files and none of another camera's.
# `kubectl petiole scan` shows your camera's ids.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: webcam
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: |
      usb:
      - {vendor: 046d, product: 082d}
  # The device file for video capture.
  containerPath: /dev/webcam
  capacity: 1
  # The controller evicts a pod whose device moves to another node or stays unplugged, or that cannot follow a re-plug.
  strandedPods: {evict: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: webcam
spec:
  # A rolling update would wait forever, since the old pod holds the only slot.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: webcam}
  template:
    metadata:
      labels: {app: webcam}
    spec:
      containers:
        - name: main
          image: busybox:1
          command:
            - sh
            - -ec
            - |
              exec 3<>/dev/webcam
              echo "user $(id -u) opened /dev/webcam"
              trap 'exit 0' TERM
              sleep 2147483647 & wait
          resources:
            limits:
              akri.sh/webcam: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
