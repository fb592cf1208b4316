# Runs MediaMTX, unchanged, for each ONVIF camera. It logs in to its camera, and serves the video inside the cluster at
# rtsp://<instance>-svc:8554/camera. It asks its viewers for no login, so add a NetworkPolicy where that matters.
# Change the logins, the addresses and the UUID, which is a property of the camera's Instance.
apiVersion: v1
kind: Secret
metadata:
  name: camera-logins
# These go into a URL as they are, so they may have only letters, digits and -._~!*
stringData:
  usual: change-me
  gate: change-me-too
---
# The agents log in to ask for the streams. They may read this Secret, and no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: camera-logins
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [camera-logins]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: camera-logins
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: camera-logins}
subjects:
  - {kind: ServiceAccount, name: petiole-agent, namespace: petiole-system}
---
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: cameras
spec:
  discoveryHandler:
    name: onvif
    # Any host can pose as a camera and be sent a login, so name the cameras' addresses.
    discoveryDetails: |
      ipAddresses:
        items: [192.0.2.0/24]
      streamUrls: true
    discoveryProperties:
      # For each camera without a login of its own.
      - {name: username_default, value: viewer}
      - name: password_default
        valueFrom:
          secretKeyRef: {name: camera-logins, key: usual}
      # For one camera. Write _ for each - in its UUID.
      - {name: username_3fa1fe68_b915_4053_a3e1_ac15a21f5f91, value: gate}
      - name: password_3fa1fe68_b915_4053_a3e1_ac15a21f5f91
        valueFrom:
          secretKeyRef: {name: camera-logins, key: gate}
  capacity: 1
  brokerSpec:
    brokerPodSpec:
      automountServiceAccountToken: false
      containers:
        - name: relay
          image: bluenviron/mediamtx:1.17.1
          env:
            - name: MTX_PATHS_CAMERA_SOURCE
              value: rtsp://$(ONVIF_DEVICE_USERNAME):$(ONVIF_DEVICE_PASSWORD)@$(ONVIF_DEVICE_STREAM_TARGET)
            # A camera cannot send UDP to a pod behind the node's address.
            - {name: MTX_PATHS_CAMERA_RTSPTRANSPORT, value: tcp}
            - {name: MTX_RTSPTRANSPORTS, value: tcp}
          resources:
            limits: {"{{PLACEHOLDER}}": 1}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
  instanceServiceSpec:
    ports: [{name: rtsp, port: 8554}]
