"""Tiny untrained stand-ins for published vision models."""

import transformers

from npga.training.backbones.trunk import Trunk
from npga.training.backbones.weights import fetch


def resnet():
    transformers.set_seed(0)
    shape = transformers.ResNetConfig(hidden_sizes=[32, 48, 64], depths=[1, 1, 1])
    return transformers.ResNetModel(shape)


def vit(**settings):
    transformers.set_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    return transformers.Dinov2Model(transformers.Dinov2Config(**shape | settings))


def saved(backbone, folder):
    backbone.save_pretrained(folder)
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    transformers.BitImageProcessor(**statistics).save_pretrained(folder)
    return str(folder)


def trunk(name, depth=None, size=32, layers=0):
    return Trunk(fetch(name), size, depth, layers)
