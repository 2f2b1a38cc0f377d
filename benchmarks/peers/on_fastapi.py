import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from graph import BATCH, PORT, WORKERS, Graph

app = FastAPI()

if __name__ == "__main__":
    uvicorn.run("on_fastapi:app", host="127.0.0.1", port=PORT, workers=WORKERS, log_level="error")
else:
    graph = Graph()

    @app.post("/encode")
    async def encode(request: Request):
        """It cannot batch, so its two settings are on the event loop, and in a thread."""
        bodies = [await request.body()]
        [codes] = (
            graph.answer(bodies) if BATCH == 1 else await run_in_threadpool(graph.answer, bodies)
        )
        return Response(codes)
