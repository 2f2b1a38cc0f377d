import sys

from graph import BATCH, PORT, WAIT_MS, WORKERS, Graph
from mosec import Server, Worker


class Encode(Worker):
    def __init__(self):
        self.graph = Graph()

    def deserialize(self, data):
        return self.graph.decode(data)

    def forward(self, data):
        return self.graph.run(data) if BATCH > 1 else self.graph.run([data])[0]

    def serialize(self, data):
        return data


if __name__ == "__main__":
    sys.argv += ["--address", "127.0.0.1", "--port", str(PORT), "--timeout", "30000"]
    sys.argv += ["--log-level", "error"]
    server = Server()
    server.append_worker(
        Encode, num=WORKERS, max_batch_size=BATCH, max_wait_time=max(1, WAIT_MS), route="/encode"
    )
    server.run()
