env:
  DOMAIN: devic.es
nodeSelector:
  example.com/radios: "true"
config:
  enabled: true
  data: |
    devices:
      - name: tun
        groups:
          - count: 100
            paths:
              - path: /dev/net/tun
