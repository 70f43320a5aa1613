# Bulkhub as a buffer in front of OpenSearch. Build the image from the
# Dockerfile, push it, and put its name below.
#
#   kubectl create secret generic bulkhub \
#     --from-literal=publish-token="$(openssl rand -hex 24)" --from-literal=admin-token="$(openssl rand -hex 24)"
#   kubectl apply -f bulkhub.yaml
#   kubectl exec bulkhub-0 -- hubctl status
#
# Pods publish to http://bulkhub:7000/queues/logs with the publish token.
apiVersion: v1
kind: ConfigMap
metadata:
  name: bulkhub
data:
  # Once an edit has reached the pod: kubectl exec bulkhub-0 -- hubctl reload
  hub.yaml: |
    # The image listens on port 7000 and keeps its data in /var/lib/bulkhub.
    auth:                       # hubd follows these files when the Secret changes
      publish_token: ${file:/etc/bulkhub-secrets/publish-token}
      admin_token: ${file:/etc/bulkhub-secrets/admin-token}
    queues:
      - id: logs
        url: http://opensearch:9200
        format: elasticsearch
        index: logs-%Y.%m.%d
        max_size: 16GiB         # less than the volume
---
apiVersion: v1
kind: Service
metadata:
  name: bulkhub
spec:
  selector: {app.kubernetes.io/name: bulkhub}
  ports:
    - {name: http, port: 7000, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bulkhub
spec:
  serviceName: bulkhub
  # Each replica has queues of its own, on its own volume. Before scaling down,
  # run `hubctl drain` in the pods that go: what is left waits until they return.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: bulkhub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bulkhub}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hubd
          image: bulkhub:latest
          args: [--config, /etc/bulkhub/hub.yaml, --log-json]
          ports:
            - {name: http, containerPort: 7000}
          # A destination that is down fails none of these: that is when the buffer is needed.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}   # room for bodies of max_request_size
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/bulkhub}
            - {name: config, mountPath: /etc/bulkhub, readOnly: true}
            - {name: secrets, mountPath: /etc/bulkhub-secrets, readOnly: true}
      volumes:
        - name: config
          configMap: {name: bulkhub}
        - name: secrets
          secret: {secretName: bulkhub, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
