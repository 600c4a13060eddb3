# A KServe model that starts from an endpoint's live release. Apply deploy/kubernetes/kserve.yaml first.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: chat
spec:
  predictor:
    model:
      modelFormat: { name: huggingface }
      storageUri: warmstart://endpoints/chat
      resources:
        limits: { cpu: "4", memory: 24Gi, nvidia.com/gpu: "1" }
