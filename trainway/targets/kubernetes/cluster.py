"""Requests to a cluster's API, in one namespace, with errors that say what to do.

Objects are plain JSON. The client's typed models would take seconds to import.
"""

# ruff: noqa: PLC0415 (the client is optional)

import json
import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tenacity import RetryCallState, Retrying, wait_exponential

from trainway.core.errors import BadInput, TransientError
from trainway.targets.kubernetes import kubeconfig
from trainway.targets.kubernetes.fragments import Tree
from trainway.targets.kubernetes.manifests import JOB_LABEL

KUEUE = ("apis/kueue.x-k8s.io/v1beta2", "apis/kueue.x-k8s.io/v1beta1")
CORE = ("api/v1",)
# By kind, the versions of its API to try in turn.
GROUPS = {
    "jobs": ("apis/batch/v1",),
    "localqueues": KUEUE,
    "workloads": KUEUE,
    "selfsubjectaccessreviews": ("apis/authorization.k8s.io/v1",),
}
CLUSTER_WIDE = ("nodes", "selfsubjectaccessreviews")
JOB_GOES_ON = " Any job goes on meanwhile, and `trainway resume` joins it."
TIMEOUT = (10, 60)  # to connect, and to read
PATIENCE_SECONDS = 1800
MAX_RETRY_SECONDS = 10  # between two tries
DENIED_TRIES = 7  # From this try on, a denial after an outage is retried only once.
ROLE = Path(__file__).parents[3] / "deployments/kubernetes/role.yaml"


Result = TypeVar("Result")


class ApiDown(TransientError):
    """The API server did not answer, or could not serve the request just now."""

    code = "kubernetes.no_answer"


class Refused(BadInput):
    """The API server has answered with an error."""

    code = "kubernetes.request_refused"

    def __init__(
        self, cause: str, advice: str = "", status: int = 0, message: str = "", *, code: str = ""
    ) -> None:
        super().__init__(cause, advice, code=code)
        self.status, self.message = status, message

    @property
    def is_denied(self) -> bool:
        """Whether RBAC has denied the request. A quota or an admission policy answers 403 too."""
        return self.status == 403 and " cannot " in self.message and "User " in self.message


def cluster_for(context: str | None, namespace: str | None) -> "Cluster":
    """Return this process's shared `Cluster` for a context and a namespace."""
    return _cluster(os.environ.get("KUBECONFIG") or "~/.kube/config", context, namespace)


class Cluster:
    """A client for one namespace. It reads the kubeconfig when it is first used."""

    def __init__(self, files: str, context: str | None, namespace: str | None) -> None:
        self.files, self.context, self._namespace = files, context, namespace
        self._client: Any = None
        self.has_answered = False
        self.deleted: set[str] = set()  # Jobs whose pods may still be ending

    @property
    def namespace(self) -> str:
        if not self._namespace:
            self._sign_in()
        return self._namespace or "default"

    def _sign_in(self) -> None:
        settings, default_namespace = kubeconfig.load(self.files, self.context)
        from kubernetes.client import ApiClient

        settings.retries = False
        self._client, self._namespace = ApiClient(settings), self._namespace or default_namespace

    def _build_request(
        self, method: str, group: str, path: str, query: list[Any], body: Any = None
    ) -> Any:
        """Build a request's method, URL, headers with a fresh token, and body."""
        if not self._client:
            self._sign_in()
        kind, headers = path.partition("/")[0], {"Content-Type": "application/json"}
        inside = "" if kind in CLUSTER_WIDE else f"namespaces/{self.namespace}/"
        url = f"/{group}/{inside}{path}"
        return self._client.param_serialize(
            method, url, None, query, headers, body, auth_settings=["BearerToken"]
        )[:4]

    def ask(self, method: str, path: str, body: Tree | None = None, **query: str) -> Tree:
        """Send one request, on a path like `jobs/NAME`.

        A kubeconfig that was renewed is read again.

        Raises:
            ApiDown: If the server does not answer.
            Refused: If it answers with an error.
        """
        for group in GROUPS.get(path.partition("/")[0], CORE):
            status, answer = self._send(method, group, path, body, query)
            if status == 401:
                self._sign_in()
                status, answer = self._send(method, group, path, body, query)
            if status != 404:
                break
        if status >= 400:
            raise self.error_for(status, answer.get("message", ""))
        self.has_answered = True
        return answer

    def _send(
        self, method: str, group: str, path: str, body: Any, query: dict[str, str]
    ) -> tuple[int, Tree]:
        request = self._build_request(method, group, path, list(query.items()), body)
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError

        try:
            response = self._client.call_api(*request, _request_timeout=TIMEOUT)
            content = response.read()
        except (HTTPError, ApiException, OSError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cause = f"The certificate of {self._client.configuration.host} is not trusted."
                raise BadInput(
                    cause,
                    "Check the kubeconfig's certificate-authority.",
                    code="kubernetes.untrusted_certificate",
                ) from error
            raise self.down(str(error)) from error
        try:
            return response.status, json.loads(content)
        except ValueError:  # from a proxy
            return max(response.status, 400), {"message": content.decode(errors="replace")[:200]}

    def down(self, reason: str) -> ApiDown:
        """Build the error for a server that does not answer."""
        reason = " ".join(reason.rpartition(">: ")[2].split())[:300]
        return ApiDown(
            f"Kubernetes at {self._client.configuration.host} does not answer: {reason}",
            f"Check that `kubectl get pods` works.{JOB_GOES_ON if self.has_answered else ''}",
        )

    def error_for(self, status: int, message: str) -> ApiDown | Refused:
        """Build the error for an HTTP status, with the advice that fits it."""
        if status >= 500 or status == 429:
            return self.down(message or f"status {status}")
        if status == 401 or 'User "system:anonymous"' in message:
            return Refused(
                "Kubernetes does not accept the credentials, which may have expired: Unauthorized.",
                f"Sign in again, until `kubectl get pods` works.{JOB_GOES_ON if self.has_answered else ''}",
                401,
                code="kubernetes.not_signed_in",
            )
        cause = f"Kubernetes refuses: {message.rstrip('.')[:1000]}."
        error = Refused(cause, "Check the profile, above all its `pod`.", status, message)
        if error.is_denied:
            error.code = "kubernetes.forbidden"
            error.advice = (
                f"Check the namespace, or have an administrator grant the Role in {ROLE}."
            )
        elif status == 404:
            error.advice = "Check the profile's `context` and `namespace`."
        return error

    def with_retries(self, request: Callable[[], Result]) -> Result:
        """Call `request`, and retry it through an outage of a server that has answered before."""
        deadline, was_down = time.monotonic() + PATIENCE_SECONDS, False

        def is_transient(state: RetryCallState) -> bool:
            nonlocal was_down
            error = state.outcome.exception() if state.outcome else None
            if isinstance(error, ApiDown):
                was_down = True
                return self.has_answered and time.monotonic() <= deadline
            # A server that has just started may not yet know the roles.
            if isinstance(error, Refused) and error.is_denied and was_down:
                was_down = state.attempt_number < DENIED_TRIES
                return True
            return False

        return Retrying(retry=is_transient, wait=wait_exponential(0.5, MAX_RETRY_SECONDS))(request)

    def get(self, path: str) -> Tree | None:
        """Fetch an object, or return None if there is none."""
        try:
            return self.ask("GET", path)
        except Refused as error:
            if error.status == 404:
                return None
            raise

    def items(self, kind: str, **selectors: str) -> list[Tree]:
        return self.ask("GET", kind, None, **selectors)["items"]

    def pods_of(self, job: str) -> list[Tree]:
        return self.items("pods", labelSelector=f"{JOB_LABEL}={job}")

    def events_of(self, owner: Tree) -> list[Tree]:
        """List an object's events, the newest last."""
        found = self.items("events", fieldSelector=f"involvedObject.uid={owner['metadata']['uid']}")
        return sorted(found, key=lambda one: one.get("lastTimestamp") or one.get("eventTime") or "")

    def create(self, manifest: Tree, **options: str) -> Tree | None:
        """Create an object and return it, or None if it exists already.

        A field that Kubernetes does not know is an error.
        """
        try:
            kind = f"{manifest['kind'].lower()}s"
            return self.ask("POST", kind, manifest, fieldValidation="Strict", **options)
        except Refused as error:
            if error.status == 409:
                return None
            raise

    def delete(self, path: str, uid: str | None = None, keep_until_pods_end: bool = False) -> None:
        """Delete an object, if it exists. With a `uid`, another object of the same name is left alone."""
        options: Tree = {"propagationPolicy": "Foreground" if keep_until_pods_end else "Background"}
        if uid:
            options["preconditions"] = {"uid": uid}
        try:
            self.ask("DELETE", path, options)
        except Refused as error:
            if error.status not in (404, 409):
                raise
        if path.startswith("jobs/"):
            self.deleted.add(path.removeprefix("jobs/"))

    def wait_for_deleted(self, seconds: float) -> None:
        """Wait up to `seconds` for the pods of deleted Jobs to end."""
        deadline = time.monotonic() + seconds
        while self.deleted:
            name = self.deleted.pop()
            while self.pods_of(name) and time.monotonic() < deadline:
                time.sleep(0.2)

    def exec_in(self, pod: str, container: str, command: list[str]) -> Any:
        """Start a command in a pod, and return an open WebSocket to it."""
        query = [("container", container), *(("command", word) for word in command)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        _, url, headers, _ = self._build_request("GET", CORE[0], f"pods/{pod}/exec", query)
        from kubernetes.stream import ws_client
        from websocket import WebSocketBadStatusException, WebSocketException

        try:
            address = ws_client.get_websocket_url(url)
            return ws_client.create_websocket(self._client.configuration, address, headers)
        except WebSocketBadStatusException as error:
            if error.status_code not in (401, 403):  # The pod may have gone.
                raise self.down(f"exec answers {error.status_code}") from error
            body = (error.resp_body or b"").decode(errors="replace")
            message = json.loads(body).get("message", "") if body.startswith("{") else body
            raise self.error_for(error.status_code, message) from error
        except (WebSocketException, OSError) as error:
            raise self.down(str(error)) from error


_cluster = cache(Cluster)
