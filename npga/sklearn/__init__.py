"""scikit-learn estimators. Fitting `NPGA` needs torch; using a fitted one does not."""

from npga.sklearn.pretrained import PretrainedEncoder
from npga.sklearn.trainable import NPGA, NPGAClassifier, NPGARegressor

__all__ = ["NPGA", "NPGAClassifier", "NPGARegressor", "PretrainedEncoder"]
