apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  unused.yaml: |
    devices: [{name: old, groups: [{paths: [{path: /dev/old}]}]}]
  main.yaml: |
    domain: squat.ai
    device:
      - name: tun
        groups:
          - count: 1000
            paths:
              - path: /dev/net/tun
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devices
spec:
  template:
    spec:
      containers:
        - name: plugin
          image: example.com/generic-device-plugin:1
          env:
            - {name: FOLDER, value: /settings}
          args: ["--config=$(FOLDER)/config.yaml"]
          volumeMounts:
            - {name: settings, mountPath: /settings/}
      volumes:
        - name: settings
          configMap:
            name: settings
            items:
              - {key: main.yaml, path: config.yaml}
