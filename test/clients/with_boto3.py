"""Uploads a folder with boto3, downloads it again, and reads one file by a presigned URL."""

import json
import sys
from pathlib import Path
from urllib.request import urlopen

import boto3

source, bucket, back = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
s3 = boto3.client("s3")

for path in filter(Path.is_file, source.rglob("*")):
    s3.upload_file(str(path), bucket, f"data/{path.relative_to(source)}", ExtraArgs={"Metadata": {"run": "42"}})

pages = s3.get_paginator("list_objects").paginate(Bucket=bucket, PaginationConfig={"PageSize": 2})
for key in (entry["Key"] for page in pages for entry in page["Contents"]):
    target = back / key.removeprefix("data/")
    target.parent.mkdir(parents=True, exist_ok=True)
    s3.download_file(bucket, key, str(target))

small = {"Bucket": bucket, "Key": "data/small.txt"}
presigned = urlopen(s3.generate_presigned_url("get_object", small)).read().decode()
print(json.dumps({"presigned": presigned, "metadata": s3.head_object(**small)["Metadata"]}))
