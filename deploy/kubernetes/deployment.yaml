# An engine whose weights are pulled before it starts. Put in your own images, and make the Secret first:
#   kubectl create secret generic warmstart --from-literal=url=URL --from-literal=key=KEY --from-literal=region=REGION
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  selector:
    matchLabels: { app: chat }
  template:
    metadata:
      labels: { app: chat }
    spec:
      volumes:
        - name: models
          emptyDir: {}
      initContainers:
        - name: warmstart
          # Built from this repository's Dockerfile.
          image: registry.example.com/warmstart:latest
          args: [init-container, "warmstart://endpoints/chat", /mnt/models]
          env:
            - name: WARMSTART_URL
              valueFrom:
                secretKeyRef: { name: warmstart, key: url }
            - name: WARMSTART_KEY
              valueFrom:
                secretKeyRef: { name: warmstart, key: key }
            - name: WARMSTART_REGION
              valueFrom:
                secretKeyRef: { name: warmstart, key: region, optional: true }
          volumeMounts:
            - { name: models, mountPath: /mnt/models }
          # No limit on CPU, since checking and decoding at a fast link's speed takes several cores.
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      containers:
        - name: engine
          image: vllm/vllm-openai:latest
          args: [--model, /mnt/models, --served-model-name, chat]
          ports:
            - containerPort: 8000
          readinessProbe:
            httpGet: { path: /health, port: 8000 }
          volumeMounts:
            - { name: models, mountPath: /mnt/models, readOnly: true }
          resources:
            limits: { nvidia.com/gpu: "1" }
