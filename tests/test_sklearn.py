import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import npga
from npga.sklearn import NPGA, NPGAClassifier, NPGARegressor, PretrainedEncoder
from tests import samples
from tests.processes import eventually, serving

QUICK = {"steps": 10, "units": 32, "search": False}


@parametrize_with_checks(
    [kind(steps=2, units=16, search=False) for kind in (NPGA, NPGAClassifier, NPGARegressor)]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_defaults_do_well_on_an_ordinary_table():
    x, test_x, y, test_y = train_test_split(*load_wine(return_X_y=True), random_state=0)
    assert NPGAClassifier().fit(x, y).score(test_x, test_y) > 0.95


def test_a_frame_may_hold_text_dates_and_gaps(tmp_path):
    table = samples.write_table(tmp_path / "t.csv", samples.mixed_rows(120))
    x = pd.read_csv(table, parse_dates=["seen"], dayfirst=True).drop(columns="name")
    y = x.pop("label")
    fitted = NPGAClassifier("linear", search=False).fit(x[:90].astype({"site": "category"}), y[:90])
    assert fitted.score(x[90:], y[90:]) == 1
    assert [each.column for each in fitted.manifest_.input.dates] == ["seen"]


def test_factors_are_routed_through_a_grid_search_and_frames_come_out():
    frame = pd.DataFrame(samples.rows(90)[1])
    x, factors = frame[list("abcdefghi")], frame[["angle", "size"]]
    with sklearn.config_context(enable_metadata_routing=True):
        encoder = NPGA(
            **QUICK, part="label", factor_kinds={"angle": "periodic=360"}
        ).set_fit_request(factors=True)
        pipeline = make_pipeline(encoder, SVC()).set_output(transform="pandas")
        search = GridSearchCV(pipeline, {"npga__alpha": [0.1, 0.9]}, cv=2).fit(
            x, frame["label"], factors=factors
        )
    best = search.best_estimator_[0]
    assert search.best_score_ > 0.8
    assert list(best.manifest_.parts) == ["label", "angle", "size"]
    assert list(best.transform(x).columns) == [f"npga{i}" for i in range(16)]


def test_minus_one_is_a_class_unless_it_is_named_as_unlabelled():
    x, y = samples.rows(60)[0], np.arange(60) % 3 - 1
    assert list(NPGAClassifier(**QUICK).fit(x, y).classes_) == [-1, 0, 1]
    assert list(NPGAClassifier(**QUICK, unlabelled=-1).fit(x, y).classes_) == [0, 1]
    with pytest.raises(ValueError, match="at least two"):
        NPGAClassifier(**QUICK, unlabelled=-1).fit(x, np.minimum(y, 0))


@pytest.mark.parametrize("as_files", [False, True])
def test_an_estimator_of_images_is_saved_as_a_model_folder(tmp_path, as_files):
    images, values = samples.pictures(30)
    x = [samples.saved(image) for image in images] if as_files else images
    estimator = NPGAClassifier("dense", **QUICK).fit(x, values["label"])
    model = npga.load(estimator.save(tmp_path / "shapes/1"), precision="float32")
    np.testing.assert_allclose(model.encode(images), estimator.transform(x), atol=1e-6)
    assert [p["label"] for p in model.classify(images)] == list(estimator.predict(x))
    with pytest.raises(ValueError, match="never overwritten"):
        estimator.save(tmp_path / "shapes/1")


def test_a_pretrained_encoder_keeps_its_codes_or_says_why_not(own_store, images):
    labels = samples.pictures(12)[1]["label"]
    with serving(own_store.root) as server:
        encoders = [
            PretrainedEncoder(server.url, model="shapes"),
            PretrainedEncoder(own_store.root / "shapes"),
        ]
        pipelines = [make_pipeline(encoder, SVC()).fit(images, labels) for encoder in encoders]
        stored, codes = pickle.dumps(pipelines), encoders[0].transform(images)

        own_store.promote("shapes", 2)
        eventually(lambda: server.http.get("/models/shapes").json()["version"] == 2)
        for pipeline in pickle.loads(stored):
            np.testing.assert_array_equal(pipeline[0].transform(images), codes)
            assert pipeline.score(images, labels) == 1

        shutil.copytree(
            own_store.root / "shapes/2", own_store.root / "shapes/1", dirs_exist_ok=True
        )
        eventually(
            lambda: (
                server.http.get("/models/shapes:1")
                .json()
                .get("fingerprint", encoders[0].fingerprint_)
                != encoders[0].fingerprint_
            )
        )
        for pipeline in pickle.loads(stored):
            with pytest.raises(npga.FingerprintError):
                pipeline.predict(images)


def test_numpys_numbers_are_parameters_like_any_other():
    x, y = samples.rows(30)[0], np.arange(30) % 3
    recipe = {"label": {"latent": np.int32(2)}, "learning_rate": np.float32(0.5) / 64}
    estimator = NPGA(steps=np.int64(2), units=np.arange(9)[8], search=np.False_, recipe=recipe)
    assert estimator.set_params(random_state=np.int64(1)).fit_transform(x, y).shape == (30, 8)


def test_a_refit_forgets_the_earlier_columns():
    images, values = samples.pictures(30, side=8)
    frame = pd.DataFrame(samples.rows(30)[0], columns=list("abcdefghi"))
    for x in (images, frame.to_numpy()):
        estimator = NPGA("linear", search=False).fit(frame, values["label"]).fit(x, values["label"])
        assert not hasattr(estimator, "feature_names_in_")
        assert "a" not in estimator.manifest_.roles


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"recipe": {"backbone": "any"}}, "setting backbone"),
        ({"encoder": "dense", "recipe": {"encoder": "linear"}}, "encoder is given twice"),
    ],
)
def test_no_parameter_is_passed_over(parameters, cause):
    with pytest.raises(ValueError, match=cause):
        NPGA(**parameters).fit(samples.rows(30)[0], np.arange(30) % 3)
