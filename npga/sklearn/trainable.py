"""Estimators that train an NPGA."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic_core import to_jsonable_python
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, assert_all_finite, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from npga.errors import InputError
from npga.inputs.spec import Array, Target
from npga.machine import require_extra
from npga.runtime.model import Model
from npga.store.versions import staged, write_folder


class _HeldModel:
    """A model folder's files, which pickle, and the model that they hold, which does not."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files

    def __reduce__(self) -> tuple[Any, ...]:
        return _HeldModel, (self.files,)

    @cached_property
    def model(self) -> Model:
        return Model(Path("estimator"), precision="float32", files=self.files)


class NPGA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learns a code under the guidance of a label and, if given, of nuisance factors.

    X is (N, D) numbers, an array of images, or a list of paths, bytes or PIL images.

    Parameters
    ----------
    encoder : "auto", "dense", "conv", "linear", "pretrained" or "finetuned".
    units, steps, alpha, beta : as in a config file's recipe. None is chosen from the data.
    recipe : any other settings of the recipe, as a dict.
    search : whether a race among recipes chooses the settings that are left open.
    minutes : a time budget.
    part : make `transform` give only this part: "label", or a factor's name.
    factor_kinds : a factor's name to "discrete", "continuous" or "periodic=360".
    unlabelled : the value of y that marks a row without a label. By default none does.
    device : where to train: "auto", "cpu" or "cuda".
    random_state : the seed.

    Attributes
    ----------
    classes_ : (C,) the labels.
    manifest_ : the parts of the code, the chosen recipe and the held-out figures.
    """

    def __init__(
        self,
        encoder: str = "auto",
        *,
        units: int | None = None,
        steps: int | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        recipe: Mapping[str, Any] | None = None,
        search: bool = True,
        minutes: float | None = None,
        part: str | None = None,
        factor_kinds: Mapping[str, str] | None = None,
        unlabelled: Any = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.encoder = encoder
        self.units = units
        self.steps = steps
        self.alpha = alpha
        self.beta = beta
        self.recipe = recipe
        self.search = search
        self.minutes = minutes
        self.part = part
        self.factor_kinds = factor_kinds
        self.unlabelled = unlabelled
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, factors: Any = None, groups: Any = None) -> Self:
        """`factors` holds a column for each nuisance. Validation keeps each of `groups` whole."""
        require_extra("train")
        from npga.sklearn.data import make_dataset
        from npga.training.config import read_config
        from npga.training.export.folder import export
        from npga.training.pipeline import train
        from npga.training.run import ranks
        from npga.training.run.context import Context

        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = self._validated(X, reset=True)
        names, kinds = getattr(self, "feature_names_in_", None), self.factor_kinds or {}
        data = make_dataset(X, names, *self._label(y), factors, kinds, groups)
        config = read_config(changes=self._settings())
        with ranks.joined(config.device) as device:
            folder = export(train(Context(data, config.seed, device), config))
        self._held, self.manifest_ = _HeldModel(folder.files), folder.manifest
        self._held.model.code_output(self.part)
        return self

    def transform(self, X: Any) -> Array:
        """(N, J) float32 codes."""
        check_is_fitted(self, "manifest_")
        return self._held.model.encode(self._validated(X, reset=False), part=self.part)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a new model folder. As STORE/NAME/1, it can be served."""
        check_is_fitted(self, "manifest_")
        if (path := Path(folder)).exists() and any(path.iterdir()):
            raise InputError(f"{path} is not empty, and a saved model is never overwritten")
        with staged(path.absolute().parent) as stage:
            write_folder(stage, self._held.files)
            stage.rename(path)
        return path

    @property
    def _n_features_out(self) -> int:
        return self._held.model.width(self.part)

    def _validated(self, X: Any, reset: bool) -> Any:
        if hasattr(X, "columns"):  # It may hold text, dates and gaps, as any table may.
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if not _holds_images(X):
            return validate_data(self, X, reset=reset, dtype=(np.float64, np.float32))
        for name in ("feature_names_in_", "n_features_in_") if reset else ():
            self.__dict__.pop(name, None)
        return X

    def _label(self, y: Any) -> tuple[Target, Array]:
        labels = column_or_1d(y, warn=True)
        known = np.ones(len(labels), bool)
        if self.unlabelled is not None:
            is_nan = self.unlabelled != self.unlabelled
            known = np.asarray(labels == labels if is_nan else labels != self.unlabelled)
            labels = np.array(labels[known].tolist())
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        values = np.full(len(known), np.nan)
        values[known] = indices
        return Target(name="label", classes=tuple(map(str, self.classes_))), values

    def _settings(self) -> dict[str, Any]:
        named = {key: getattr(self, key) for key in ("units", "steps", "alpha", "beta")}
        named["encoder"] = None if self.encoder == "auto" else self.encoder
        recipe = dict(self.recipe or {})
        for key, value in named.items():
            if value is not None and recipe.setdefault(key, value) != value:
                raise InputError(f"{key} is given twice: as a parameter, and in recipe")
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        run = {"search": self.search, "minutes": self.minutes, "device": self.device}
        settings = run | {"seed": seed, "recipe": recipe}
        # A grid search hands over NumPy's numbers and arrays.
        return dict(to_jsonable_python(settings, fallback=lambda value: np.asarray(value).tolist()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class NPGAClassifier(ClassifierMixin, NPGA):
    """`NPGA` with its calibrated logistic readout. It takes the same parameters."""

    def predict_proba(self, X: Any) -> Array:
        """(N, C) probabilities, in the order of `classes_`."""
        check_is_fitted(self, "manifest_")
        return self._held.model.probabilities(self._validated(X, reset=False))

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class NPGARegressor(RegressorMixin, NPGA):
    """`NPGA` under the guidance of a number, with its readout. It takes the same parameters."""

    def predict(self, X: Any) -> Array:
        check_is_fitted(self, "manifest_")
        answers = self._held.model.classify(self._validated(X, reset=False))
        return np.array([answer["label"] for answer in answers], float)

    def _label(self, y: Any) -> tuple[Target, Array]:
        values = column_or_1d(y, dtype=np.float64, warn=True)
        unknown = values == self.unlabelled
        if self.unlabelled != self.unlabelled:
            unknown = np.isnan(values)
        assert_all_finite(values[~unknown], input_name="y")
        return Target(name="label", kind="continuous"), np.where(unknown, np.nan, values)


def _holds_images(x: Any) -> bool:
    """Anything else is a matrix, for scikit-learn's own validation."""
    if hasattr(x, "nnz"):
        return False
    if getattr(x, "ndim", 0) > 2:
        return True
    first = next(iter(x), None) if isinstance(x, Sequence) or getattr(x, "ndim", 0) == 1 else None
    is_array = isinstance(first, np.ndarray) and first.ndim > 1
    return is_array or isinstance(first, str | os.PathLike | bytes | Image.Image)
