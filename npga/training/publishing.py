"""From a data source to a published version."""

from dataclasses import dataclass

from npga.machine import cache_folder
from npga.store.manifest import Manifest
from npga.store.versions import Store
from npga.training.config import Config
from npga.training.data.dataset import Dataset
from npga.training.export.folder import export
from npga.training.pipeline import train
from npga.training.run import ranks
from npga.training.run.checkpoints import Checkpoints, digest, sweep
from npga.training.run.context import Context
from npga.training.run.progress import Progress


@dataclass(frozen=True)
class Published:
    version: int
    manifest: Manifest


def train_and_publish(
    data: Dataset, config: Config, store: Store, name: str, progress: Progress, resume: bool = False
) -> Published | None:
    """The store is touched only at the very end. Under torchrun, only the first rank publishes."""
    with ranks.joined(config.device) as device:
        checkpoints = _checkpoints(data, config, name, resume)
        if resume and not checkpoints.exist:
            progress.say("No checkpoint matches this data and these settings; starting afresh.")
        ensemble = train(Context(data, config.seed, device, checkpoints, progress), config)
        for member in ensemble.members:
            ranks.check_alike(member.final.network.parameters())
        if ranks.rank():
            return None
    exported = export(ensemble)
    version = store.publish(name, exported.files)
    checkpoints.discard()
    sweep(checkpoints.folder.parent)
    return Published(version, exported.manifest)


def _checkpoints(data: Dataset, config: Config, name: str, resume: bool) -> Checkpoints:
    """They are found by the settings and the data, so that no other run's is resumed."""
    values = (observed.values for observed in data.targets)
    key = digest(name, config.model_dump_json(), str(ranks.world_size()), data.thumbnails, *values)
    root = cache_folder("checkpoints")
    return Checkpoints(root / digest(key, data.spec.model_dump_json()), resume, root / key)
