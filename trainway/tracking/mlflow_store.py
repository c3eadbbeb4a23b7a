"""Reaching MLflow: the home's SQLite store, or a team's server."""

from __future__ import annotations

import json
import logging
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from trainway.core import ports
from trainway.core.aws import limit_metadata_to_ec2
from trainway.core.databases import is_damaged
from trainway.core.errors import BadInput, DamagedFile, TrainwayError, TransientError
from trainway.core.home import Home, is_own_server
from trainway.core.privacy import redact, turn_telemetry_off
from trainway.tracking.api_key import API_KEY, send_api_key

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRunEntity

# By default, a call to a server that is down blocks for four minutes. Callers do the waiting.
CLIENT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# A server may copy a whole file from or to its object store before it answers.
TRANSFER_SECONDS = 3600
TRANSIENT_STATUSES = (408, 429)  # of those below 500
BOTO = ("boto3", "botocore")
MAX_VALUE = 6000
RESTORE_DATABASE = (
    "Restore it from a backup. Or move it away to start an empty registry; the models' files stay in "
    "the folder `artifacts` beside it."
)

# MLflow wraps most errors of requests and of boto3, and keeps only their text.
_CLIENT_ERROR = re.compile(r"\b(4\d\d) Client Error|with error code (4\d\d) != ")
_S3_DOWN = re.compile(
    r"endpoint URL|An error occurred \((5\d\d|InternalError|ServiceUnavailable|SlowDown|RequestTimeout)\)"
)
_S3_REFUSAL = re.compile(
    r"An error occurred \(\w+\) when calling.*|Unable to locate credentials"
    r'|Failed to list artifacts in s3://[^"]*'
)

Point = tuple[str, float, int, float]  # name, value, step, time


class MlflowDown(TransientError):
    """MLflow did not answer, and may do so later."""

    code = "mlflow.no_answer"


def home_store_uri(home: Home) -> str:
    """Return the URI of the home's SQLite store."""
    path = str(home / "mlflow" / "mlflow.db")
    return "sqlite:///" + path.replace("%", quote("%")).replace("?", quote("?"))


def tracking_uri(home: Home) -> str:
    """Return `MLFLOW_TRACKING_URI`, or else the URI of the home's store."""
    return os.environ.get("MLFLOW_TRACKING_URI") or home_store_uri(home)


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_shared(home: Home, uri: str) -> bool:
    """Tell whether other homes may use the store at `uri`, which is any but the home's own."""
    return uri != home_store_uri(home)


def require_aliases(uri: str) -> None:
    """Refuse a store whose registry cannot name a champion.

    Azure ML's has no aliases. Databricks has them only in Unity Catalog, under other names.
    """
    for variable, value in (
        ("TRACKING", uri),
        ("REGISTRY", os.environ.get("MLFLOW_REGISTRY_URI", "")),
    ):
        if value.lower().startswith(("databricks", "azureml:")):
            raise BadInput(
                f"MLFLOW_{variable}_URI is {redact(value)}, whose registry cannot keep Trainway's "
                "champion alias.",
                "Unset it, or name an MLflow server. An Azure ML target still shows the curves "
                "in its studio, and registers the model in its workspace.",
                code="mlflow.unsupported_registry",
            )


def import_mlflow() -> None:
    """Import MLflow with telemetry off, short timeouts and quiet logs."""
    turn_telemetry_off()
    for name, value in CLIENT_SETTINGS.items():
        os.environ.setdefault(name, value)
    send_api_key()
    _allow_slow_transfers()
    for name in ("mlflow", "urllib3.connectionpool"):
        logging.getLogger(name).setLevel(logging.ERROR)


@cache
def _allow_slow_transfers() -> None:
    """Give uploads and downloads a long timeout. MLflow has only one setting for all requests."""
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT  # noqa: PLC0415 (start-up time)
    from mlflow.store.artifact import http_artifact_repo  # noqa: PLC0415 (start-up time)

    send = http_artifact_repo.http_request

    def send_patiently(*arguments: Any, **options: Any) -> Any:
        if "data" in options or options.get("stream"):
            options.setdefault("timeout", max(TRANSFER_SECONDS, MLFLOW_HTTP_REQUEST_TIMEOUT.get()))
        return send(*arguments, **options)

    http_artifact_repo.http_request = send_patiently


@cache
def connect(home: Home, uri: str) -> MlflowClient:
    """Return a client for the store at `uri`, after checking that it answers."""
    if "://" not in uri and not uri.startswith(("databricks", "file:", "/", ".")):
        raise BadInput(
            f"MLFLOW_TRACKING_URI is {uri}.",
            "A server's address starts with http:// or https://.",
            code="mlflow.bad_uri",
        )
    if is_server(uri) and is_own_server(home, "mlflow", uri):
        ports.hold_until_exit(home, uri)  # since the client is cached
        os.environ.setdefault("MLFLOW_TRACKING_TOKEN", home.secret())
    if uri != home_store_uri(home):  # whose artifacts may be in S3
        limit_metadata_to_ec2()
    import_mlflow()
    from mlflow import MlflowClient  # noqa: PLC0415 (start-up time)

    (home / "mlflow").mkdir(exist_ok=True)
    # Of two processes that create the database at once, one fails.
    with home.lock("mlflow"), explain_errors(uri):
        if uri == home_store_uri(home):
            _require_sound_database(home)
        client = MlflowClient(uri, registry_uri=uri)
        client.search_experiments(max_results=1)
        if not is_server(uri):
            client.search_registered_models(max_results=1)
    return client


def _require_sound_database(home: Home) -> None:
    """Raise `DamagedFile` if the home's database is damaged, or has been emptied.

    MLflow would retry a damaged one for minutes, and take an empty one for a new one.
    """
    database = home / "mlflow" / "mlflow.db"
    is_empty = database.exists() and not database.stat().st_size
    if is_damaged(database) or (is_empty and (home / "mlflow" / "artifacts").exists()):
        raise DamagedFile(f"{database} is damaged.", RESTORE_DATABASE)


@contextmanager
def explain_errors(uri: str) -> Iterator[None]:
    """Turn MLflow's errors into sentences with a remedy."""
    import requests  # noqa: PLC0415 (start-up time)
    from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(
            f"MLflow needs {error.name} to reach {redact(uri)}.",
            "Install Trainway's extra `s3`." if error.name in BOTO else "Install it with pip.",
            code="environment.missing_package",
        ) from None
    except Exception as error:
        where = f"MLflow at {redact(uri)}"
        if not (
            _is_from_boto(error) or isinstance(error, MlflowException | requests.RequestException)
        ):
            raise
        if s3_error := _explain_s3_error(error, where):
            raise s3_error from None
        text = redact(str(error))
        if "CERTIFICATE_VERIFY_FAILED" in text or "TLS CA certificate" in text:
            raise BadInput(
                f"The certificate of {where} is not trusted.",
                "Set MLFLOW_TRACKING_SERVER_CERT_PATH to your certificate authority's PEM file.",
                code="mlflow.untrusted_certificate",
            ) from None
        if "disk image is malformed" in text:
            raise DamagedFile(f"The database of {where} is damaged.", RESTORE_DATABASE) from None
        code = getattr(error, "error_code", "")
        if "Invalid Host header" in text:
            advice = "Start that server with this name among its --allowed-hosts."
            raise BadInput(
                f"{where} does not answer to that name.", advice, code="mlflow.host_not_allowed"
            ) from None
        status = int(found[1] or found[2]) if (found := _CLIENT_ERROR.search(text)) else 0
        if status == 413:
            raise BadInput(
                f"{where} refused an upload as too large, with status 413.",
                "Have the limit of the proxy in front of it raised, like nginx's "
                "client_max_body_size. `trainway resume` then goes on without training again.",
                code="mlflow.upload_too_large",
            ) from None
        # A gateway's JSON has no code, and MLflow drops the status. It retries 5xx before that.
        body = getattr(error, "json", None)
        if body is not None and "error_code" not in body:
            raise BadInput(
                f"{where} refused the request: {redact(json.dumps(body))[:200]}.",
                "Set MLFLOW_TRACKING_TOKEN, or correct MLFLOW_TRACKING_URI.",
                code="mlflow.request_refused",
            ) from None
        denials = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED")
        if code in denials or status in (401, 403):
            raise BadInput(
                f"{where} refused the request as not authorised.",
                f"Set MLFLOW_TRACKING_TOKEN, {API_KEY}, or MLFLOW_TRACKING_USERNAME "
                "and MLFLOW_TRACKING_PASSWORD. If the experiment or the model is someone else's, "
                "ask for permission or choose another name.",
                code="mlflow.not_authorised",
            ) from None
        down = code in ("", "INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")
        if down and is_server(uri) and status in (0, *TRANSIENT_STATUSES):
            reason = re.split(r"Caused by |ResponseError|>: |port=\d+\): ", text)[-1].strip(
                "()'\""
            )[:200]
            advice = (
                "Start it, correct MLFLOW_TRACKING_URI, or unset that to track on this machine."
            )
            raise MlflowDown(f"{where} does not answer: {reason}.", advice) from None
        raise TrainwayError(
            f"{where} reports: {text[:500]}", code="mlflow.request_failed"
        ) from None


def _is_from_boto(error: BaseException | None) -> bool:
    return type(error).__module__.startswith(BOTO)


def _explain_s3_error(error: Exception, where: str) -> TrainwayError | None:
    """Build the error for a failure of an artifact store in S3, or return None if it is another's."""
    text = redact(str(error.__context__ if _is_from_boto(error.__context__) else error))
    if _S3_DOWN.search(text):
        return MlflowDown(
            f"The S3 store of {where} does not answer: {text.splitlines()[-1][:300]}.",
            "Check the network, and AWS_ENDPOINT_URL or MLFLOW_S3_ENDPOINT_URL.",
        )
    if (refusal := _S3_REFUSAL.search(text)) or _is_from_boto(error):
        reason = (refusal[0] if refusal else text)[:300].rstrip(".")
        return BadInput(
            f"{where} keeps its artifacts in S3, which reports: {reason}.",
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, to an account that "
            "can list, read and write the bucket. If MLflow serves the artifacts, set them there.",
            code="mlflow.artifact_store_refused",
        )
    return None


@contextmanager
def unless_it_exists() -> Iterator[None]:
    """Ignore MLflow's error for something that exists already.

    A lock covers only one home, so another home may have created it first.
    """
    from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def all_pages(search: Any, **query: Any) -> Iterator[Any]:
    """Yield every result of one of the client's `search_` methods."""
    page = search(**query)
    yield from page
    while page.token:
        page = search(**query, page_token=page.token)
        yield from page


def find_mlflow_run(client: MlflowClient, run_id: str) -> MlflowRunEntity | None:
    """Fetch a run by MLflow's id, or return None if there is none."""
    from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

    if not re.fullmatch(r"[0-9a-f]{32}", run_id):
        return None
    with explain_errors(client.tracking_uri):
        try:
            return client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
    return None


def safe_name(name: str) -> str:
    """Turn a name into one that MLflow accepts. One bad name would make it refuse a whole batch."""
    parts = re.sub(r"[^\w\-. /]", "_", name)[:250].split("/")
    return "/".join(
        part if part.strip(".") and part[:2] != ".." else "_" + part[1:] for part in parts
    )[:250]


def get_or_create_experiment(home: Home, uri: str, name: str) -> str:
    """Return an experiment's id, and create the experiment if there is none of that name."""
    client = connect(home, uri)
    with home.lock("mlflow"):
        found = client.get_experiment_by_name(name)
        if not found:
            # Left to itself, a store puts artifacts under whatever the working folder is.
            place = None if is_server(uri) else (home / "mlflow/artifacts").as_uri()
            with unless_it_exists():
                return client.create_experiment(name, place)
            found = client.get_experiment_by_name(name)
    assert found
    if found.lifecycle_stage != "active":
        raise BadInput(
            f"The MLflow experiment {name} has been deleted.",
            f"Choose another, or run `mlflow experiments restore -x {found.experiment_id}`.",
            code="mlflow.experiment_deleted",
        )
    return found.experiment_id


def send_params(client: MlflowClient, run_id: str, values: Mapping[str, object]) -> None:
    """Log parameters to a run. MLflow's parameters never change, so a later value becomes a tag."""
    from mlflow.entities import Param, RunTag  # noqa: PLC0415 (start-up time)

    texts = {
        safe_name(name): redact(value if isinstance(value, str) else json.dumps(value))[:MAX_VALUE]
        for name, value in values.items()
    }
    known = client.get_run(run_id).data.params
    new = [Param(name, text) for name, text in texts.items() if name not in known]
    changed = [RunTag(f"changed.{n}"[:250], t) for n, t in texts.items() if known.get(n, t) != t]
    client.log_batch(run_id, params=new, tags=changed, synchronous=True)


def send_metrics(client: MlflowClient, run_id: str, points: Iterable[Point]) -> None:
    """Log points to a run.

    Sending a point again is harmless: MLflow keeps one of the same time, step and value.
    """
    from mlflow.entities import Metric  # noqa: PLC0415 (start-up time)

    metrics = [Metric(safe_name(n), value, int(at * 1000), step) for n, value, step, at in points]
    client.log_batch(run_id, metrics=metrics, synchronous=True)


def download_artifact(client: MlflowClient, run_id: str, path: str, into: str | Path) -> Path:
    """Download a file or a folder of a run's artifacts into a folder, and return the copy.

    MLflow's own download from a run reports any failure, even an outage, as a wrong path.
    """
    from mlflow.artifacts import download_artifacts  # noqa: PLC0415 (start-up time)

    source = posixpath.join(client.get_run(run_id).info.artifact_uri, path)
    return Path(download_artifacts(source, dst_path=str(into), tracking_uri=client.tracking_uri))


def delete_artifacts(home: Home, uri: str, run_id: str, paths: Iterable[str | None]) -> None:
    """Delete a run's artifacts. A path of None means all of them, and a missing one is no error."""
    artifacts = connect(home, uri)._tracking_client._get_artifact_repo(run_id)
    for path in paths:
        beside = artifacts.list_artifacts(posixpath.dirname(path or "") or None)
        if any(path in (None, one.path) for one in beside):
            artifacts.delete_artifacts(path)


def delete_run(home: Home, uri: str, run_id: str) -> None:
    """Delete a run with its artifacts.

    A server only marks a run as deleted, until its owner runs `mlflow gc`.
    """
    from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

    client = connect(home, uri)
    with explain_errors(uri):
        try:
            is_active = client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return
            raise
        delete_artifacts(home, uri, run_id, [None])
        if is_active:
            client.delete_run(run_id)
        if uri == home_store_uri(home):
            client._tracking_client.store._hard_delete_run(run_id)
