# retake beside your service in each pod. Edit the ConfigMap's policy, and running pods take it up.
apiVersion: v1
kind: ConfigMap
metadata:
  name: billing-retake
data:
  retake.toml: |
    name = "billing"

    [source]
    kind = "kafka"
    brokers = "${KAFKA_BROKERS:-kafka:9092}"
    topics = ["orders"]

    [handler]
    url = "http://127.0.0.1:8080/orders"

    [admin]
    listen = "0.0.0.0:9464"

    [policy]
    # For a module of your own, add it under binaryData and name it here: "payments.wasm".
    module = "standard"

    [[policy.settings.rules]]
    class = "declined"
    when = { status = 402 }
    action = "dead-letter"
    then = "continue"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels: { app: billing }
  template:
    metadata:
      labels: { app: billing }
    spec:
      # Longer than handler.drain_timeout, so that the last checkpoint is saved.
      terminationGracePeriodSeconds: 45
      initContainers:
        # With this restartPolicy (Kubernetes 1.29), the service runs for the pod's whole life. It
        # starts before retake and stops after it, so retake's last calls are answered.
        - name: billing
          image: registry.example.com/billing:1.0.0
          restartPolicy: Always
          ports:
            - containerPort: 8080
      containers:
        - name: retake
          image: registry.example.com/retake:0.1.0
          args: [run, --log-format, json]
          env:
            - { name: KAFKA_BROKERS, value: "kafka:9092" }
          ports:
            - { name: admin, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            # No subPath, or the files would never be updated.
            - { name: config, mountPath: /etc/retake, readOnly: true }
            - { name: cache, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: billing-retake }
        - name: cache
          emptyDir: {}
