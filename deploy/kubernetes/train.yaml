# Trains on the claim npga-data, which you provide, and promotes the result. For each run:
#   kubectl create -f train.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: npga-train-
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 604800
  podFailurePolicy: # Refused data would be refused again.
    rules:
      - action: FailJob
        onExitCodes: { operator: In, values: [1, 2] }
  template:
    spec:
      restartPolicy: Never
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
          image: npga-train
          args: [train, /data/photographs, --promote]
          env:
            - { name: NPGA_CACHE_DIR, value: /tmp/cache }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { cpu: "4", memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: data, mountPath: /data, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: npga-models }
        - name: data
          persistentVolumeClaim: { claimName: npga-data, readOnly: true }
        - name: scratch # With a claim here, a retry resumes from its checkpoints.
          emptyDir: {}
