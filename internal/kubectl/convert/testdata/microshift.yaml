apiServer:
  subjectAltNames: [edge]
genericDevicePlugin:
  status: Enabled
  devices:
    - name: converter
      groups:
        - usbs:
            - {vendor: "0x1a86", product: "0x7523", serial: ""}
