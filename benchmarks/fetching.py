"""The bytes that a whole `embed` fetches from a real S3 endpoint, listings included, over the source's size."""

import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import boto3
from helpers import stand_ins
from helpers.s3_server import CREDENTIALS, moto, proxy
from helpers.tasks import shards_of

import forte_ray
from forte_ray.engine.cluster.embedded import embedded_cluster

DATA = Path(os.environ["FORTE_RAY_DATA"])


def files_in(pattern: str) -> dict[str, bytes]:
    return {str(path.relative_to(DATA)): path.read_bytes() for path in DATA.glob(pattern) if path.is_file()}


def sources() -> Iterator[tuple[str, dict[str, bytes]]]:
    yield "Tars", shards_of(sorted(DATA.glob("images/flowers/*/*.jpg")), 100)
    yield "Parquet", files_in("images/objects-*.parquet")
    yield "Image files", files_in("images/flowers/*/*.jpg")
    yield "NIfTI", files_in("mri/nifti/**/*.nii*")
    yield "DICOM, a file for each slice", files_in("mri/dicom-series/*.dcm")
    yield "DICOM, compressed", files_in("mri/dicom-transfer-syntaxes/In/**/*")
    yield "DICOM, many frames in a file", files_in("mri/dicom-multiframe/In/**/*")


if __name__ == "__main__":
    stand_ins.install()
    os.environ.update(CREDENTIALS)
    print("| Source | Files | MB | Rows | Requests | Fetched, over its size |")
    with moto() as endpoint, proxy(endpoint) as counter, embedded_cluster(False, log_to_driver=False):
        os.environ["AWS_ENDPOINT_URL"] = counter.url
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
        for number, (label, files) in enumerate(sources()):
            client.create_bucket(Bucket=(bucket := f"source-{number}"))
            for name, data in files.items():
                client.upload_fileobj(io.BytesIO(data), bucket, name)
            counter.sent.clear()
            with tempfile.TemporaryDirectory() as out:
                rows = forte_ray.embed(f"s3://{bucket}", out, encoders="numpy:a", progress=False).embedded
            size = sum(map(len, files.values()))
            cells = (
                label,
                len(files),
                f"{size / 1e6:.1f}",
                rows,
                len(counter.sent),
                f"{sum(counter.sent) / size:.2f}",
            )
            print("|", " | ".join(map(str, cells)), "|")
