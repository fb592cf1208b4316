# Gives a Coral USB accelerator to an unprivileged pod. Loading its firmware changes its ids and its number,
# so the first start after a cold boot fails, and the container's restart finds the new node.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: coral
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: |
      usb:
      - {vendor: 1a6e, product: 089a} # without firmware
      - {vendor: 18d1, product: 9302} # with it
      # libusb needs the node by its present number. This opens every device on the same USB bus to the pod.
      usbBusFolder: true
  capacity: 1
  # The controller evicts the pod when the device gets a new number, moves to another node or stays away.
  strandedPods: {evict: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coral
spec:
  # A rolling update would wait for ever, since the old pod holds the only slot.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: coral}
  template:
    metadata:
      labels: {app: coral}
    spec:
      securityContext:
        # plugdev on Debian, set by the Coral runtime's udev rule. `kubectl petiole try` shows yours as DEVICE_GID.
        supplementalGroups: [46]
      containers:
        - name: main
          image: busybox:1
          command:
            - sh
            - -ec
            - |
              ls -lR /dev/bus/usb
              trap 'exit 0' TERM
              sleep 2147483647 & wait
          resources:
            limits:
              akri.sh/coral: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
