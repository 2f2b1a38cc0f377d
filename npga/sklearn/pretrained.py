"""A stored or served model as a transformer."""

import os
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from npga.client import Client
from npga.errors import FingerprintError
from npga.inputs.spec import Array
from npga.runtime.model import Model, load


class PretrainedEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Codes from a service, or from a model folder. `fit` pins the version and its fingerprint.

    Parameters
    ----------
    source : a URL, or a model's or a version's folder; with `model`, a model store.
    model : NAME or NAME:VERSION.
    part : only this part of the code.

    Attributes
    ----------
    model_ : the pinned NAME:VERSION, or the version's folder.
    fingerprint_ : any other is refused, after unpickling too.
    """

    def __init__(
        self, source: str | os.PathLike[str], model: str | None = None, *, part: str | None = None
    ) -> None:
        self.source = source
        self.model = model
        self.part = part

    def fit(self, X: Any = None, y: Any = None) -> Self:  # noqa: ARG002
        self._encoder: Client | Model | None = None
        if self._is_served:
            with Client(str(self.source), self.model) as client:
                pin = client.refresh()
            self.model_, self.fingerprint_ = f"{pin.name}:{pin.version}", pin.fingerprint
        else:
            self._encoder = (
                load(self.model, models=self.source) if self.model else load(self.source)
            )
            self.model_, self.fingerprint_ = (
                str(self._encoder.folder.resolve()),
                self._encoder.fingerprint,
            )
        self._n_features_out = self._connect().encode([], part=self.part).shape[1]
        return self

    def transform(self, X: Any) -> Array:
        """(N, J) float32 codes for paths, bytes, PIL images, arrays or a data frame."""
        check_is_fitted(self)
        return self._connect().encode(X, part=self.part)

    def _connect(self) -> Client | Model:
        if self._encoder is None and self._is_served:
            self._encoder = Client(str(self.source), self.model_, fingerprint=self.fingerprint_)
        elif self._encoder is None:
            if (model := load(self.model_)).fingerprint != self.fingerprint_:
                raise FingerprintError(
                    f"{self.model_} is no longer the model that this encoder was fitted with; "
                    "restore that model, or fit the pipeline again"
                )
            self._encoder = model
        return self._encoder

    @property
    def _is_served(self) -> bool:
        return str(self.source).startswith(("http://", "https://"))

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | {"_encoder": None}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
