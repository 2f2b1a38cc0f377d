"""scikit-learn estimators. Fitting `NPGA` needs torch; using a fitted one does not."""

from npga.sklearn.pretrained import PretrainedEncoder
from npga.sklearn.trainable import NPGA, NPGAClassifier

__all__ = ["NPGA", "NPGAClassifier", "PretrainedEncoder"]
