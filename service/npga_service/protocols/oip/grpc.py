"""The protocol over gRPC, and the standard health service. Every worker listens on the one port."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from npga.errors import InputError, NpgaError, OverloadedError, SlowRequestError
from npga.runtime.model import Model
from npga_service.engine.admission import Ticket
from npga_service.engine.inference import Engine, Writer
from npga_service.engine.samples import Samples
from npga_service.protocols.access import Key
from npga_service.protocols.oip import tensors
from npga_service.protocols.oip.messages import MESSAGES
from npga_service.protocols.visits import Recorder, Visit
from npga_service.settings import Settings

SERVICE = "inference.GRPCInferenceService"

type Context = grpc.aio.ServicerContext[bytes, bytes]
type Method = Callable[[Visit, Context], Awaitable[Any]]

_CODES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    409: grpc.StatusCode.FAILED_PRECONDITION,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    424: grpc.StatusCode.FAILED_PRECONDITION,
    429: grpc.StatusCode.UNAVAILABLE,  # The code on which clients try again.
    503: grpc.StatusCode.UNAVAILABLE,
}
_UNGUARDED = ("ServerLive", "ServerReady")
_READERS, _TURN_SECONDS = 8, 0.5
"""A message's size is not known until all of it is here, so only a few are read at a time. One
that takes longer than its turn makes way for the next."""


@asynccontextmanager
async def serving(engine: Engine, recorder: Recorder) -> AsyncIterator[None]:
    """At the end of the block, the calls in hand are finished."""
    settings, checks = engine.settings, health.aio.HealthServicer()
    options = {
        "grpc.max_receive_message_length": min(settings.max_body_bytes, 2**31 - 1),
        "grpc.absolute_max_metadata_size": settings.max_header_bytes,
        "grpc.max_metadata_size": settings.max_header_bytes,
        "grpc.max_allowed_incoming_connections": settings.max_connections,
        "grpc.server_handshake_timeout_ms": int(settings.header_seconds * 1000),
        "grpc.max_connection_idle_ms": 75_000,
        "grpc.http2.max_frame_size": 4 << 20,
    }
    server = grpc.aio.server(options=list(options.items()))
    server.add_registered_method_handlers(SERVICE, _Service(engine, recorder).handlers())
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    server.add_insecure_port(settings.address(settings.grpc_port))
    follower = asyncio.create_task(_follow_health(engine, checks, server))
    await server.start()
    try:
        yield
    finally:
        follower.cancel()
        await server.stop(settings.finish_seconds)


async def _follow_health(engine: Engine, checks: Any, server: Any) -> None:
    """Report each change. On a signal to stop, take new calls for as long as HTTP does."""
    settings, statuses, last = engine.settings, health_pb2.HealthCheckResponse, None
    while last or not engine.draining:
        if (ready := await _succeeds(engine.check_ready())) != last:
            for service in ("", SERVICE):
                await checks.set(service, statuses.SERVING if ready else statuses.NOT_SERVING)
        last = ready
        await asyncio.sleep(settings.poll_seconds)
    await asyncio.sleep(settings.drain_seconds)
    await asyncio.shield(server.stop(settings.finish_seconds))


async def _succeeds(check: Awaitable[object]) -> bool:
    try:
        await check
    except NpgaError:
        return False
    return True


class _Service:
    def __init__(self, engine: Engine, recorder: Recorder) -> None:
        self._engine, self._settings, self._recorder = engine, engine.settings, recorder
        self._key = (key := engine.settings.api_key) and Key(key)
        self._readers = asyncio.Semaphore(_READERS)

    def handlers(self) -> dict[str, Any]:
        """To its caller each is unary. As a stream, it can be refused unread."""
        methods: dict[str, Method] = {
            "ServerLive": self._server_live,
            "ServerReady": self._server_ready,
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelInfer": self._infer,
        }
        return {
            name: grpc.stream_unary_rpc_method_handler(partial(self._handle, name, method))
            for name, method in methods.items()
        }

    async def _handle(self, name: str, method: Method, _messages: object, context: Context) -> Any:
        sent = context.invocation_metadata() or ()
        visit = Visit({key.encode(): text.encode() for key, text in sent if isinstance(text, str)})
        try:
            if self._key and name not in _UNGUARDED:
                self._key.check(visit.headers.get(b"authorization", b""))
            answer, visit.status = (await method(visit, context)).SerializeToString(), 200
        except Exception as error:  # noqa: BLE001 - The caller is told, and the log has the rest.
            answer = b""
            self._explain(visit, context, visit.fit_to_tell(error))
            error.__traceback__ = error.__context__ = error.__cause__ = None  # They hold the body.
        finally:
            self._recorder.record(visit, f"/{SERVICE}/{name}", inference=name == "ModelInfer")
        context.set_trailing_metadata([(key.decode(), text.decode()) for key, text in visit.tags])
        return answer

    def _explain(self, visit: Visit, context: Context, error: NpgaError) -> None:
        visit.status = error.status
        if isinstance(error, OverloadedError):
            pause = 1000 * self._engine.admission.retry_seconds
            visit.tags.append((b"grpc-retry-pushback-ms", b"%d" % pause))
        context.set_code(_CODES.get(error.status, grpc.StatusCode.INTERNAL))
        context.set_details(str(error))

    async def _server_live(self, _visit: Visit, _context: Context) -> Any:
        self._engine.check_live()
        return MESSAGES["Flag"](value=True)

    async def _server_ready(self, _visit: Visit, _context: Context) -> Any:
        return MESSAGES["Flag"](value=await _succeeds(self._engine.check_ready()))

    async def _server_metadata(self, _visit: Visit, _context: Context) -> Any:
        return MESSAGES["Server"](**tensors.SERVER)

    async def _model_ready(self, _visit: Visit, context: Context) -> Any:
        return MESSAGES["Flag"](value=await _succeeds(self._named_model(context)))

    async def _model_metadata(self, _visit: Visit, context: Context) -> Any:
        model = await self._named_model(context)
        return MESSAGES["Model"](**tensors.describe(model, self._engine.catalog.versions(model)))

    async def _named_model(self, context: Context) -> Model:
        with self._engine.admit(0) as ticket:
            named = await self._read("Reference", context, ticket)
        return await self._engine.catalog.get(*tensors.reference(named.name, named.version))

    async def _infer(self, visit: Visit, context: Context) -> Any:
        engine = self._engine
        with engine.admit(0) as ticket:
            request = await self._read("Request", context, ticket)
            wanted = tensors.reference(request.model_name, request.model_version)
            visit.name_model(model := await engine.catalog.get(*wanted))
            outputs, own_id = _outputs(request, model), request.id
            quick = all(
                t.datatype != "BYTES" and not t.HasField("contents") for t in request.inputs[:1]
            )
            samples = await engine.parse(
                ticket, _samples, request, model, self._settings, quick=quick
            )
            del request  # The samples are copies, and the ticket has paid for only one.
            writer = Writer(
                outputs.of_graph,
                4 * outputs.row_values,
                lambda results: [outputs.raw(name, results) for name in outputs.shapes],
            )
            result = visit.result = await engine.infer(ticket, model, samples, writer)
        return MESSAGES["Response"](
            model_name=model.name,
            model_version=str(model.version),
            id=own_id,
            outputs=[outputs.describe(name, result.rows) for name in outputs.shapes],
            raw_output_contents=map(b"".join, zip(*result.slices, strict=True)),
        )

    async def _read(self, kind: str, context: Context, ticket: Ticket) -> Any:
        seconds = self._settings.body_seconds
        try:
            async with asyncio.timeout(seconds):
                async with self._readers:
                    reading = asyncio.ensure_future(context.read())
                    await asyncio.wait([reading], timeout=_TURN_SECONDS)
                message = await reading
        except TimeoutError:
            raise SlowRequestError(f"the message took over {seconds:g} seconds") from None
        if not isinstance(message, bytes):
            raise InputError("no message came")
        ticket.add_bytes(len(message))
        try:
            return MESSAGES[kind].FromString(message)
        except DecodeError:
            raise InputError("the message is not one of the Open Inference Protocol") from None


def _outputs(request: Any, model: Model) -> tensors.Outputs:
    if any(p.key == "classification" for output in request.outputs for p in output.parameters):
        raise InputError("there is no classification extension; ask for the output 'label'")
    given = (v for p in request.parameters if p.key == "novelty" for _, v in p.value.ListFields())
    return tensors.Outputs(model, [output.name for output in request.outputs], next(given, None))


def _samples(request: Any, model: Model, limits: Settings) -> Samples:
    if len(request.inputs) != 1 or len(request.raw_input_contents) > 1:
        raise InputError("the model has one input, 'x'")
    given, raw = request.inputs[0], memoryview(next(iter(request.raw_input_contents), b""))
    listed = [values for _, values in given.contents.ListFields()]
    if len(listed) + bool(raw) > 1:
        raise InputError("the input must be in raw_input_contents or in one field of contents")
    if listed and len(listed[0]) > limits.max_json_values:
        raise InputError("the input has too many values for contents; use raw_input_contents")
    data = list(listed[0]) if listed else None
    tensor = tensors.Tensor(given.name, list(given.shape), given.datatype, raw, data)
    return tensors.read(tensor, model, limits)
