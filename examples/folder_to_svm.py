"""From class folders, through a running service, to an SVM and a nearest-neighbour search.

python examples/folder_to_svm.py FOLDER [URL]
"""

import sys
from pathlib import Path

from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import npga
from npga.inputs.images import SUFFIXES
from npga.sklearn import PretrainedEncoder

folder, url = Path(sys.argv[1]), (sys.argv[2:] or ["http://127.0.0.1:8000"])[0]
paths = sorted(path for path in folder.glob("*/*") if path.suffix.lower() in SUFFIXES)
labels = [path.parent.name for path in paths]
known, new, known_labels, new_labels = train_test_split(paths, labels, random_state=0)

svm = make_pipeline(PretrainedEncoder(url), SVC()).fit(known, known_labels)
print(f"SVM accuracy: {svm.score(new, new_labels):.1%}")

with npga.Client(url) as client:
    # The label's part comes first. It leaves out the nuisances, so it is the one to search with.
    part = next(iter(client.refresh().parts))
    index = NearestNeighbors(n_neighbors=3, metric="cosine").fit(client.encode(known, part=part))
    [nearest] = index.kneighbors(client.encode(new[:1], part=part), return_distance=False)
print(
    "Nearest to",
    new[0].relative_to(folder),
    "are",
    *(known[i].relative_to(folder) for i in nearest),
)
