# Wants one serial port. In [ ] the comma makes two rules, which match every tty, so it must be refused.
apiVersion: akri.sh/v0
kind: Configuration
metadata:
  name: one-port
spec:
  discoveryHandler:
    name: udev
    discoveryDetails: |
      udevRules: [SUBSYSTEM=="tty", KERNEL=="ttyACM0"]
