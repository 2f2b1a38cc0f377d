"""From a data source to a published version."""

from dataclasses import dataclass

from npga.machine import cache_folder
from npga.store.manifest import Manifest
from npga.store.versions import Store
from npga.training import ranks
from npga.training.checkpoints import Checkpoints, digest
from npga.training.data.dataset import Dataset
from npga.training.defaults import starting_recipe
from npga.training.export.folder import export
from npga.training.loop import Context
from npga.training.pipeline import train
from npga.training.progress import Progress
from npga.training.recipe import Config


@dataclass(frozen=True)
class Published:
    version: int
    manifest: Manifest


def train_and_publish(
    data: Dataset, config: Config, store: Store, name: str, progress: Progress, resume: bool = False
) -> Published | None:
    """The store is touched only at the very end. Under torchrun, only the first rank publishes."""
    with ranks.joined(config.device) as device:
        progress.begin("reading the data")
        folder = cache_folder("checkpoints") / _run_key(data, config, name)
        checkpoints = Checkpoints(folder, resume, timed=config.minutes is not None)
        if resume and not folder.exists():
            progress.say("No checkpoint matches this data and these settings; starting afresh.")
        trained = train(Context(data, config.seed, device, checkpoints, progress), config)
        for member in trained.members:
            ranks.check_alike(member.final.network.parameters())
        if ranks.rank():
            return None
    exported = export(trained)
    version = store.publish(name, exported.files)
    checkpoints.discard()
    return Published(version, exported.manifest)


def _run_key(data: Dataset, config: Config, name: str) -> str:
    """Changes with the settings or the data, so that no other run's checkpoint is resumed."""
    smallest = Context(data).samples(starting_recipe("linear", data, {}, 0))
    values = (observed.values for observed in data.targets)
    return digest(name, config.model_dump_json(), str(ranks.world_size()), smallest, *values)
