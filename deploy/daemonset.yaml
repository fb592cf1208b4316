apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: petiole-agent
  namespace: petiole-system
  labels:
    app.kubernetes.io/name: petiole-agent
    app.kubernetes.io/part-of: petiole
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: petiole-agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # When two plugins register one resource, the kubelet drops the new one when the old one stops.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: petiole-agent
        app.kubernetes.io/part-of: petiole
    spec:
      serviceAccountName: petiole-agent
      priorityClassName: system-node-critical
      # For multicast discovery. The kernel's device events reach a pod without it.
      hostNetwork: true
      # For the names of Services in discovery details. The API server is reached by its address.
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Pods that hold a device need the agent for as long as they stay, whatever taints their node.
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 15
      securityContext:
        # Root owns the kubelet's directories, so the agent needs no capability to use them.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: petiole.local/petiole:dev
          imagePullPolicy: IfNotPresent
          args:
            - --host-root=/host
            - --listen=:9743
            # admission-policy.yaml has the same list.
            - --allowed-domains=squat.ai,devic.es
          env:
            - name: AGENT_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Go collects garbage more often as memory use nears this limit.
            - name: CONTAINER_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - name: metrics
              containerPort: 9743
          # /healthz never depends on the API server, so an outage restarts nothing.
          # Probes are rare, since each wakes an idle agent. The kubelet also probes a new agent at once.
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 3
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /readyz}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 2
          # The memory limit is over twice the peak with 1,000 Configurations; see docs/performance.md.
          # There is none on CPU, since throttling delays the admission of pods.
          # The chart takes its defaults from here too.
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 256Mi
          securityContext:
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: plugins-registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: state, mountPath: /var/lib/petiole}
            # The runtime resolves these symlinks on the host, so the path is the same on both sides.
            - {name: links, mountPath: /run/petiole}
            - {name: cdi, mountPath: /var/run/cdi}
            # External handlers name their sockets by this path.
            - {name: handlers, mountPath: /var/lib/akri}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            - {name: udev, mountPath: /host/run/udev, readOnly: true}
            # For debugEcho's availability file.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: pod-resources
          hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}
        # For DRA. The agent must start without it, where a kubelet has another root directory.
        - name: plugins-registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/petiole, type: DirectoryOrCreate}
        - name: links
          hostPath: {path: /run/petiole, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: handlers
          hostPath: {path: /var/lib/akri, type: DirectoryOrCreate}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        # A host without udevd has no such directory.
        - name: udev
          hostPath: {path: /run/udev, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
