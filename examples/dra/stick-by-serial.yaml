# One Configuration offers every USB serial port, and a pod chooses its stick by the serial number.
# The DeviceClass is <name>.<namespace>.akri.sh, so change `default` in it if you apply this in another namespace.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: sticks
spec:
  allocation: DRA
  discoveryHandler:
    name: udev
    discoveryDetails: |
      udevRules:
      - SUBSYSTEM=="tty", SUBSYSTEMS=="usb"
  containerPath: /dev/stick
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: my-stick
spec:
  spec:
    devices:
      requests:
        - name: stick
          exactly:
            deviceClassName: sticks.default.akri.sh
            selectors:
              - cel:
                  expression: device.attributes["akri.sh"].serial == "00112233445566778899aabbccddeeff"
---
apiVersion: v1
kind: Pod
metadata:
  name: my-stick
spec:
  resourceClaims:
    - {name: stick, resourceClaimTemplateName: my-stick}
  containers:
    - name: main
      image: busybox:1
      command:
        - sh
        - -ec
        - |
          exec 3<>/dev/stick
          echo "opened /dev/stick"
          trap 'exit 0' TERM
          sleep 2147483647 & wait
      resources:
        claims: [{name: stick}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
