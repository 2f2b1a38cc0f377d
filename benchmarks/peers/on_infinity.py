"""infinity serves only models that also take text, so DINOv2 is given the methods that it wants."""

import os
import sys

import uvicorn
from infinity_emb import EngineArgs, create_server
from infinity_emb.transformer.utils import ImageEmbedEngine
from transformers import BitImageProcessor, Dinov2Model

selection = sys.modules["infinity_emb.inference.select_model"]
selection.get_engine_type_from_config = lambda _: ImageEmbedEngine.torch
Dinov2Model.get_image_features = lambda self, pixel_values: self(pixel_values).pooler_output
Dinov2Model.get_text_features = None
BitImageProcessor.__call__ = lambda self, images, **_: self.preprocess(images, return_tensors="pt")

engine = EngineArgs(
    model_name_or_path=os.environ["WEIGHTS"],
    served_model_name="dinov2",
    engine="torch",
    device="cpu",
    batch_size=8,
    bettertransformer=False,
    model_warmup=False,
)
app = create_server(engine_args_list=[engine])
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="error")
