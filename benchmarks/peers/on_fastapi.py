import multiprocessing
import socket

import uvicorn
from fastapi import FastAPI, Request, Response
from graph import PORT, WORKERS, Graph


def serve(listener):
    app, graph = FastAPI(), Graph()

    @app.post("/encode")
    async def encode(request: Request):
        """On the event loop, which is quicker than in a thread."""
        return Response(graph.answer([await request.body()])[0])

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    # With a socket each, the kernel spreads the callers. With one, a worker often takes them all.
    for _ in range(WORKERS):
        own = socket.create_server(("127.0.0.1", PORT), backlog=2048, reuse_port=True)
        multiprocessing.get_context("fork").Process(target=serve, args=[own]).start()
