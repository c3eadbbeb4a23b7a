"""The server's routes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from app.serve import bodies, docs
from app.serve.admission import Admission, Busy, TooSlow
from app.serve.input_log import InputLog
from app.serve.metrics import Metrics
from app.serve.model_process import ModelCrashed, ModelStalled
from app.serve.versions import LoadedVersion, Versions
from trainway import __version__
from trainway.core.errors import BadInput, TooLarge, TrainwayError
from trainway.models.predictions import PredictionRow, PredictOptions
from trainway.production.predict.parts import require_supported

READING_THREADS, MAX_NEW_TOKENS = 2, 4096
# The first that fits counts. The codes are MLflow's.
STATUSES = (
    (TooLarge, 413, "BAD_REQUEST"),
    (BadInput, 400, "BAD_REQUEST"),
    (TooSlow, 408, "DEADLINE_EXCEEDED"),
    (Busy, 503, "TEMPORARILY_UNAVAILABLE"),
    (ModelStalled, 504, "DEADLINE_EXCEEDED"),
    (ModelCrashed, 500, "INTERNAL_ERROR"),
)
PARAMETERS = [
    {"name": "probabilities", "in": "query", "schema": {"type": "boolean"}},
    {"name": "threshold", "in": "query", "schema": {"type": "number", "minimum": 0, "maximum": 1}},
    {"name": "new_tokens", "in": "query", "schema": {"type": "integer", "maximum": MAX_NEW_TOKENS}},
]


def json_response(value: Any, status: int = 200) -> Response:
    headers = {"Retry-After": "1"} if status == 503 else None
    return Response(to_json(value, inf_nan_mode="null"), status, headers, "application/json")


class Routes:
    """The model server's endpoints, as the FastAPI application `app`."""

    def __init__(
        self,
        versions: Versions,
        admission: Admission,
        metrics: Metrics,
        log: InputLog | None,
        needs_token: bool,
    ) -> None:
        self._versions, self._admission, self._metrics = versions, admission, metrics
        self._log, self._needs_token = log, needs_token
        self._threads = ThreadPoolExecutor(READING_THREADS)
        self.app = FastAPI(openapi_url=None)
        self.app.post("/predict")(self.predict)
        self.app.post("/invocations")(self.invocations)
        self.app.get("/health")(self.health)
        self.app.get("/metrics")(self.metrics)
        self.app.get("/ping", include_in_schema=False)(self.health)  # which MLflow's client asks
        self.app.get("/version", include_in_schema=False)(self.version)
        self.app.get("/openapi.json", include_in_schema=False)(self.openapi)
        for path in ("/", "/docs"):
            self.app.get(path, include_in_schema=False)(self.docs)

    async def predict(self, request: Request) -> Response:
        """Predict on JSON, a raw file or a form of files. A bad input among several gets an `error`."""
        return await self._answer(request, as_mlflow=False)

    async def invocations(self, request: Request) -> Response:
        """MLflow's scoring protocol."""
        return await self._answer(request, as_mlflow=True)

    async def health(self) -> Response:
        """Report the served version: `degraded` while it may not be the wanted one, and `down`
        while it cannot answer.
        """
        servable, problem = self._versions.current.servable, self._versions.problem
        about = {"model": servable.name, "version": servable.version, "format": servable.export}
        if not self._versions.current.is_alive:
            problem = "The model's process has ended, and is not yet running again."
            return json_response({"status": "down", **about, "problem": problem}, 503)
        return json_response(
            {"status": "degraded" if problem else "ok", **about, "problem": problem}
        )

    async def metrics(self) -> Response:
        """Latency, batch size, errors and predicted classes by version, for Prometheus."""
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)

    async def version(self) -> Response:
        return Response(f"trainway {__version__}", media_type="text/plain")

    async def docs(self, request: Request) -> Response:
        return HTMLResponse(
            docs.page(self._versions.current, str(request.base_url), self._needs_token)
        )

    async def openapi(self) -> Response:
        version = self._versions.current
        name, number = version.servable.name, str(version.servable.version)
        schema = get_openapi(title=name, version=number, routes=self.app.routes)
        for path in ("/predict", "/invocations"):
            inputs = {"requestBody": docs.request_body(version), "parameters": PARAMETERS}
            schema["paths"][path]["post"] |= inputs
        return json_response(schema)

    async def _answer(self, request: Request, as_mlflow: bool) -> Response:
        started, number = time.perf_counter(), self._versions.current.servable.version
        try:
            async with self._admission.body_of(request) as body:
                with self._versions.pinned() as version:
                    number = version.servable.version
                    rows = await self._rows(request, body, version)
        except ClientDisconnect:
            return Response(status_code=400)
        except TrainwayError as error:
            fitting = ((status, code) for kind, status, code in STATUSES if isinstance(error, kind))
            status, code = next(fitting, (500, "INTERNAL_ERROR"))
            self._metrics.failed(number, status)
            details = {"code": error.code, "cause": error.cause, "advice": error.advice}
            return json_response(
                {"error": details, "error_code": code, "message": str(error)}, status
            )
        self._metrics.answered(number, time.perf_counter() - started, rows)
        if as_mlflow:
            return json_response({"predictions": list(map(_as_mlflow_gives_it, rows))})
        return json_response(
            {"model": version.servable.name, "version": number, "predictions": rows}
        )

    async def _rows(
        self, request: Request, body: bytes, version: LoadedVersion
    ) -> list[PredictionRow]:
        options = _options_in(request)
        require_supported(version.servable.config, options)
        arguments = body, request.headers.get("content-type", ""), version.reader
        loop = asyncio.get_running_loop()
        items = await loop.run_in_executor(self._threads, bodies.items_in, *arguments)
        rows = await _unless_abandoned(request, version.rows(items, options))
        answered = [item for item, row in zip(items, rows, strict=True) if "error" not in row]
        if not answered:
            cause = f"{rows[0]['input'][:100]}: {rows[0]['error'].rstrip('.')}."
            if items[0].get("is_too_large"):
                raise TooLarge(cause)
            raise BadInput(cause, code="predict.unreadable_input")
        if self._log:
            self._log.add(version.reader, answered)
        return rows


async def _unless_abandoned(request: Request, work: Any) -> Any:
    """Await `work`, and cancel it if the caller disconnects, or its retries would pile up in the queue."""
    task, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        leaving.cancel()


def _options_in(request: Request) -> PredictOptions:
    query = request.query_params
    if unknown := set(query) - {"probabilities", "new_tokens", "threshold"}:
        raise BadInput(
            f"{min(unknown)[:100]} is no parameter.",
            "Use probabilities, new_tokens or threshold.",
            code="serve.unknown_parameter",
        )
    probabilities, tokens = query.get("probabilities", "false").lower(), query.get("new_tokens")
    if probabilities not in ("true", "false", "1", "0"):
        raise BadInput("probabilities is neither true nor false.", code="serve.bad_parameter")
    if tokens and not (
        tokens.isdecimal() and len(tokens) < 9 and 0 < int(tokens) <= MAX_NEW_TOKENS
    ):
        raise BadInput(
            f"new_tokens is not a whole number from 1 to {MAX_NEW_TOKENS:,}.",
            code="serve.bad_parameter",
        )
    try:
        threshold = float(query["threshold"]) if "threshold" in query else None
    except ValueError:
        raise BadInput("threshold is no number.", code="serve.bad_parameter") from None
    return PredictOptions(
        probabilities=probabilities in ("true", "1"),
        new_tokens=int(tokens) if tokens else None,
        threshold=threshold,
    )


def _as_mlflow_gives_it(row: PredictionRow) -> dict[str, object]:
    return {
        k: v for k, v in row.items() if k not in ("input", "id") and (v is not None or k == "label")
    }
