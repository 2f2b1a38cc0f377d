"""Tiny untrained stand-ins for published vision models. Importing this skips without the extra."""

import json

import pytest

transformers = pytest.importorskip("transformers")


def resnet():
    transformers.set_seed(0)
    shape = transformers.ResNetConfig(hidden_sizes=[32, 48, 64], depths=[1, 1, 1])
    return transformers.ResNetModel(shape)


def vit(**settings):
    transformers.set_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    return transformers.Dinov2Model(transformers.Dinov2Config(**shape, **settings))


def saved(backbone, folder):
    backbone.save_pretrained(folder)
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    return str(folder)
