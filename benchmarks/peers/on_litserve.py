import litserve
from fastapi import Response
from graph import BATCH, PORT, WAIT_MS, WORKERS, Graph


class Encode(litserve.LitAPI):
    def setup(self, _device):
        self.graph = Graph()

    def decode_request(self, request):
        return self.graph.decode(request["files"].file.read())

    def batch(self, inputs):
        return inputs

    def predict(self, x):
        return self.graph.run(x) if BATCH > 1 else self.graph.run([x])[0]

    def encode_response(self, output):
        return Response(output)


if __name__ == "__main__":
    api = Encode(api_path="/encode", max_batch_size=BATCH, batch_timeout=WAIT_MS / 1000)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=WORKERS, timeout=60)
    server.run(host="127.0.0.1", port=PORT, log_level="error", generate_client_file=False)
