apiVersion: apps/v1
kind: Deployment
metadata:
  name: npga
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: npga }
  template:
    metadata:
      labels: { app.kubernetes.io/name: npga }
    spec:
      # NPGA_DRAIN_SECONDS, and then up to 65 to finish what is in hand.
      terminationGracePeriodSeconds: 80
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: npga
          image: npga-serve
          env:
            - { name: NPGA_GRPC_PORT, value: "8001" }
            - { name: NPGA_DRAIN_SECONDS, value: "10" } # Until every node has stopped routing here.
            # These keep a flooded worker under 2 GB.
            - { name: NPGA_MAX_PIXELS, value: "25000000" }
            - { name: NPGA_QUEUE_BYTES, value: "268435456" }
            - name: NPGA_API_KEY
              valueFrom:
                secretKeyRef: { name: npga, key: api-key }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
          resources: # The service sizes itself by the limit of cores.
            requests: { cpu: "2", memory: 1Gi }
            limits: { cpu: "2", memory: 4Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 3
            timeoutSeconds: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: npga-models, readOnly: true }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: npga
spec:
  selector: { app.kubernetes.io/name: npga }
  ports:
    - { name: http, port: 8000, targetPort: http }
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: npga
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: npga }
