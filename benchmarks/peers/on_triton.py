import numpy as np
from graph import BATCH, PORT, WAIT_MS, WORKERS, Graph
from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def instance():
    graph = Graph()

    def infer(requests):
        answers = graph.answer([request["body"][0, 0] for request in requests])
        return [{"codes": np.frombuffer(codes, np.float32)[None]} for codes in answers]

    return infer


config = TritonConfig(
    http_address="127.0.0.1", http_port=PORT, allow_grpc=False, allow_metrics=False
)
with Triton(config=config) as triton:
    triton.bind(
        model_name="encode",
        infer_func=[instance() for _ in range(WORKERS)],
        inputs=[Tensor(name="body", dtype=object, shape=(1,))],
        outputs=[Tensor(name="codes", dtype=np.float32, shape=(-1,))],
        config=ModelConfig(
            max_batch_size=BATCH,
            batcher=DynamicBatcher(max_queue_delay_microseconds=1000 * WAIT_MS),
        ),
    )
    triton.serve()
