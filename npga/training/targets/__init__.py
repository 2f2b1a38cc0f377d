"""The kinds of target, by the word that follows a column's name in `--factor COL:KIND`."""

from npga.training.targets.angle import Angle
from npga.training.targets.base import Observed
from npga.training.targets.classes import Classes
from npga.training.targets.number import Number

KINDS: dict[str, type[Observed]] = {each.kind: each for each in (Classes, Number, Angle)}
