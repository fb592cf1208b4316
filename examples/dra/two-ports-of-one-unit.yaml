# A pod gets both serial ports of one dual UART, as /dev/uart and /dev/uart1, and never one port each of two units.
# The DeviceClass is <name>.<namespace>.akri.sh, so change `default` in it if you apply this in another namespace.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: uarts
spec:
  allocation: DRA
  discoveryHandler:
    name: udev
    discoveryDetails: |
      udevRules:
      - SUBSYSTEM=="tty", ATTRS{idVendor}=="0403", ATTRS{idProduct}=="6010"
  containerPath: /dev/uart
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: both-ports
spec:
  spec:
    devices:
      requests:
        - name: first
          exactly:
            deviceClassName: uarts.default.akri.sh
            selectors:
              - cel:
                  expression: device.attributes["akri.sh"].interface == 0
        - name: second
          exactly:
            deviceClassName: uarts.default.akri.sh
            selectors:
              - cel:
                  expression: device.attributes["akri.sh"].interface == 1
      constraints:
        - matchAttribute: akri.sh/port
---
apiVersion: v1
kind: Pod
metadata:
  name: both-ports
spec:
  resourceClaims:
    - {name: ports, resourceClaimTemplateName: both-ports}
  containers:
    - name: main
      image: busybox:1
      command:
        - sh
        - -ec
        - |
          exec 3<>/dev/uart 4<>/dev/uart1
          echo "opened /dev/uart and /dev/uart1"
          trap 'exit 0' TERM
          sleep 2147483647 & wait
      resources:
        claims: [{name: ports}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
