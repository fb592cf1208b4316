apiVersion: apps/v1
kind: Deployment
metadata:
  name: petiole-controller
  namespace: petiole-system
  labels:
    app.kubernetes.io/name: petiole-controller
    app.kubernetes.io/part-of: petiole
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: petiole-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: petiole-controller
        app.kubernetes.io/part-of: petiole
    spec:
      serviceAccountName: petiole-controller
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        # It must leave a lost node soon, since it is the one that frees that node's slots.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: petiole.local/petiole:dev
          imagePullPolicy: IfNotPresent
          command: [/controller]
          args:
            - --listen=:9744
            - --deployment=petiole-controller
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Go collects garbage more often as memory use nears this limit.
            - name: CONTAINER_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - name: metrics
              containerPort: 9744
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          # The chart takes its defaults from here too.
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
