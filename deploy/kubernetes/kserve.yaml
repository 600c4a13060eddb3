# Teaches KServe the URIs warmstart://endpoints/NAME and warmstart://models/REF. Put in your own image, and make the
# Secret in each namespace that has such an InferenceService:
#   kubectl create secret generic warmstart --from-literal=url=URL --from-literal=key=KEY --from-literal=region=REGION
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterStorageContainer
metadata:
  name: warmstart
spec:
  supportedUriFormats:
    - prefix: warmstart://
  workloadType: initContainer
  # For `storageUris`. Remove the line if your KServe is too old to know it.
  supportsMultiModelDownload: true
  container:
    # KServe finds the container by this name.
    name: storage-initializer
    # Built from this repository's Dockerfile.
    image: registry.example.com/warmstart:latest
    # KServe passes the URI and the folder as `args`, and any `args` here would replace them.
    command: [warmstart, init-container]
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
    # Left out, KServe's own limits apply, and their one core is slower than a fast link.
    resources:
      requests: { cpu: "1", memory: 512Mi }
      limits: { cpu: "8", memory: 2Gi }
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }
      seccompProfile: { type: RuntimeDefault }
