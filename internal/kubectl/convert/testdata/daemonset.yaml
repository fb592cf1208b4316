apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devices
  namespace: kube-system
spec:
  template:
    spec:
      nodeSelector:
        example.com/radios: "true"
      containers:
        - name: plugin
          image: example.com/generic-device-plugin:1
          args:
            - --log-level=debug
            - --domain
            - squat.ai
            - --device
            - |
              name: serial
              groups:
                - paths:
                    - path: /dev/ttyUSB*
                - paths:
                    - path: /dev/ttyACM*
            - '--device={"name": "fuse", "groups": [{"count": 10, "paths": [{"path": "/dev/fuse"}]}]}'
            - --device
            - |
              name: capture
              groups:
                - paths:
                    - path: /dev/ttyUSB*
                      mountPath: /dev/ports/
                    - path: /dev/net/tun
                      limit: 5
                      permissions: r
                    - path: /dev/missing
                      optional: true
                    - path: /sys/class/misc
                      mountPath: /misc
                      type: Mount
                      readOnly: true
                      limit: 5
