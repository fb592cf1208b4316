domain: devic.es
devices:
  - name: zigbee
    groups:
      - paths:
          - path: /dev/serial/by-id/usb-dresden*
            mountPath: /dev/zigbee
            permissions: rw
  - name: Radio_1
    groups:
      - count: 2
        usb:
          - vendor: "1cf1"
            product: "0030"
            serial: DE2000001
