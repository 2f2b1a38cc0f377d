"""DINOv2-small's class token, from uint8 pixels at 224. Run it to write its ONNX graphs."""

import sys

import torch
from transformers import AutoModel


class ClassToken(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.model = AutoModel.from_pretrained(weights)
        self.mean = torch.nn.Buffer(255 * torch.tensor([0.485, 0.456, 0.406]))
        self.deviation = torch.nn.Buffer(255 * torch.tensor([0.229, 0.224, 0.225]))
        # The positions are resized once, not for every image.
        embeddings = self.model.embeddings
        with torch.no_grad():
            positions = embeddings.interpolate_pos_encoding(torch.zeros(1, 257, 384), 224, 224)
        embeddings.position_embeddings = torch.nn.Parameter(positions)
        embeddings.interpolate_pos_encoding = lambda *_: embeddings.position_embeddings
        self.eval()

    def forward(self, x):
        return self.model(((x - self.mean) / self.deviation).movedim(3, 1)).pooler_output


if __name__ == "__main__":
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    weights, exact, quantised = sys.argv[1:]
    example = (torch.zeros(2, 224, 224, 3, dtype=torch.uint8),)
    program = torch.onnx.export(
        ClassToken(weights), example, input_names=["x"], dynamic_shapes=[{0: "N"}]
    )
    graph = program.model_proto
    del graph.graph.value_info[:]  # The quantiser infers them again.
    onnx.save(graph, exact)
    quantize_dynamic(exact, quantised, ["MatMul"], per_channel=True)
