"""Downloads a model as a worker would: in ranges with boto3, and with huggingface_hub, whose folder it prints."""

import json
import sys
from pathlib import Path

import boto3
from boto3.s3.transfer import TransferConfig
from huggingface_hub import snapshot_download

model, back = sys.argv[1], Path(sys.argv[2])
prefix = f"{model}/main/"
s3 = boto3.client("s3")
in_ranges = TransferConfig(multipart_threshold=2**20, multipart_chunksize=2**20)

for entry in s3.list_objects_v2(Bucket="models", Prefix=prefix)["Contents"]:
    target = back / entry["Key"].removeprefix(prefix)
    target.parent.mkdir(parents=True, exist_ok=True)
    s3.download_file("models", entry["Key"], str(target), Config=in_ranges)

print(json.dumps(snapshot_download(model)))
