# Takes an unplugged device from the running containers that hold it, and gives it back to them when it returns.
# docs/security.md has the reason for each privilege.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: petiole-replug
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
automountServiceAccountToken: false
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: petiole-replug
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: petiole-replug
  policyTypes: [Ingress, Egress]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: petiole-replug
  namespace: petiole-system
  labels:
    app.kubernetes.io/name: petiole-replug
    app.kubernetes.io/part-of: petiole
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: petiole-replug
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: petiole-replug
        app.kubernetes.io/part-of: petiole
    spec:
      serviceAccountName: petiole-replug
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      # A container's file system is reached through its first process.
      hostPID: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: replug
          image: petiole.local/petiole:dev
          imagePullPolicy: IfNotPresent
          command: [/replug]
          args:
            - --host-root=/host
          resources:
            requests:
              cpu: 1m
              memory: 8Mi
            limits:
              memory: 64Mi
          securityContext:
            privileged: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, NET_ADMIN, SYS_PTRACE, MKNOD, CHOWN]
            # The default profiles keep a container from other containers' files and from cgroups.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: orders, mountPath: /run/petiole/.replug/orders, readOnly: true}
            - {name: results, mountPath: /run/petiole/.replug/results}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            # Only the links, whose names tell whose a container is. The logs themselves are elsewhere.
            - {name: log-links, mountPath: /host/var/log/containers, readOnly: true}
      volumes:
        - name: orders
          hostPath: {path: /run/petiole/.replug/orders, type: DirectoryOrCreate}
        - name: results
          hostPath: {path: /run/petiole/.replug/results, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: log-links
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
