# Gives a Coral USB accelerator to an unprivileged pod. Loading its firmware changes its ids and its number.
# petiole-replug gives the running container the new device file. If the program misses that, its restart finds the file.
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
  capacity: 1
  # The controller evicts a pod whose device moves to another node or stays unplugged, or that cannot follow a re-plug.
  strandedPods: {evict: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coral
spec:
  # A rolling update would wait forever, since the old pod holds the only slot.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: coral}
  template:
    metadata:
      labels: {app: coral}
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
              akri.sh/coral: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
