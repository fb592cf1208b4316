# A pod gets any ONVIF camera whose location is the hall, and runs on a node that sees it.
# The DeviceClass is <name>.<namespace>.akri.sh, so change `default` in it if you apply this in another namespace.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: cameras
spec:
  allocation: DRA
  discoveryHandler:
    name: onvif
  capacity: 3
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: hall-camera
spec:
  spec:
    devices:
      requests:
        - name: camera
          exactly:
            deviceClassName: cameras.default.akri.sh
            selectors:
              - cel:
                  expression: device.attributes["akri.sh"].location == "hall"
---
apiVersion: v1
kind: Pod
metadata:
  name: hall-camera
spec:
  resourceClaims:
    - {name: camera, resourceClaimTemplateName: hall-camera}
  containers:
    - name: main
      image: busybox:1
      command:
        - sh
        - -ec
        - |
          echo "the camera is at $ONVIF_DEVICE_SERVICE_URL"
          trap 'exit 0' TERM
          sleep 2147483647 & wait
      resources:
        claims: [{name: camera}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
