"""Prints the manifests that its arguments name as JSON, if Kubernetes's schemas accept them."""

import json
import sys
from pathlib import Path

import yaml
from kubernetes_validate import validate

KUBERNETES = "1.34"

manifests = [yaml.safe_load(Path(path).read_text()) for path in sys.argv[1:]]
for manifest in manifests:
    if manifest["kind"] == "Deployment":
        validate(manifest, KUBERNETES, strict=True)
    elif manifest["kind"] == "ClusterStorageContainer":
        # The package has no schemas of KServe's, which puts this container into a pod.
        spec = {"containers": [manifest["spec"]["container"]]}
        validate({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}, KUBERNETES, strict=True)
print(json.dumps(manifests))
