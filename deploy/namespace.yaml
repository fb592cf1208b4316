apiVersion: v1
kind: Namespace
metadata:
  name: petiole-system
  labels:
    akri.sh/keep: "true"
    # Only this level admits host paths and the host network. The agent is not a privileged container.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
