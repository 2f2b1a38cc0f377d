"""Search a folder of photographs by example, with a running npga service and an embedded Qdrant.

    pip install qdrant-client
    python examples/image_search.py add FOLDER
    python examples/image_search.py find PHOTO

The collection records the model and its fingerprint, since no other model's codes are comparable.
"""

import argparse
import sys
import uuid
from contextlib import closing
from itertools import batched
from pathlib import Path

from qdrant_client import QdrantClient, models

import npga
from npga.inputs.images import is_image_name

COLLECTION = "photographs"


def connect(index, url, model):
    """A client that raises FingerprintError before it would give codes from another model."""
    if not index.collection_exists(COLLECTION):
        return npga.Client(url, model)
    recorded = index.get_collection(COLLECTION).config.metadata
    return npga.Client(url, model or recorded["model"], fingerprint=recorded["fingerprint"])


def add(index, client, folder):
    """Run it again to add new files. Those that are there already are skipped."""
    if not index.collection_exists(COLLECTION):
        pin = client.refresh()
        units = max(stop for _, stop in pin.parts.values())
        index.create_collection(
            COLLECTION,
            models.VectorParams(size=units, distance=models.Distance.COSINE),
            metadata={"model": f"{pin.name}:{pin.version}", "fingerprint": pin.fingerprint},
        )
    paths = sorted(
        path for path in folder.resolve(strict=True).rglob("[!.]*") if is_image_name(path.name)
    )
    for batch in batched(paths, 64, strict=False):
        present = {point.id for point in index.retrieve(COLLECTION, list(map(point_id, batch)))}
        points = [
            models.PointStruct(id=point_id(path), vector=code.tolist(), payload={"path": str(path)})
            for path, code in encode(client, [p for p in batch if point_id(p) not in present])
        ]
        if points:
            index.upsert(COLLECTION, points)
    print(f"The index holds {index.count(COLLECTION).count} photographs.")


def find(index, client, photo):
    if not index.collection_exists(COLLECTION):
        sys.exit("error: the index is empty; add a folder first")
    for hit in index.query_points(COLLECTION, client.encode(photo)[0], limit=5).points:
        print(f"{hit.score:.3f} {hit.payload['path']}")


def encode(client, paths):
    """Each readable file, with its code."""
    while True:
        try:
            return zip(paths, client.encode(paths), strict=True)
        except npga.InputError as error:
            if error.index is None:
                raise
            print(f"skipped {error.detail}", file=sys.stderr)
            del paths[error.index]


def point_id(path):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, path.as_uri()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("command", choices=["add", "find"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--index", default="index", help="the folder in which Qdrant keeps it")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--model", help="NAME or NAME:VERSION; at first, the service's default")
    options = parser.parse_args()
    with (
        closing(QdrantClient(path=options.index)) as index,
        connect(index, options.url, options.model) as client,
    ):
        try:
            (add if options.command == "add" else find)(index, client, options.path)
        except (npga.NpgaError, FileNotFoundError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
