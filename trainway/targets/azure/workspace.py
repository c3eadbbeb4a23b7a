"""Signing in to a workspace, and putting the SDK's errors into words."""

# ruff: noqa: PLC0415 (Azure's SDK is optional)

from __future__ import annotations

import io
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from trainway.core import extras
from trainway.core.errors import BadInput, TransientError
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.core.privacy import redact
from trainway.targets.azure.settings import AzureProfile

Found = TypeVar("Found")
QUOTA_ADVICE = (
    "Ask for more under Quota in the studio, or choose fewer nodes, another size or another tier."
)


class AzureDown(TransientError):
    """Azure did not answer, even after the SDK's own retries."""

    code = "azure.no_answer"


class _CachingCredential:
    """A credential that caches its tokens.

    The SDK asks for a token with each look at a job, and `az` takes a second to give one.
    """

    def __init__(self, credential: Any) -> None:
        self.credential, self.tokens = credential, dict[tuple[str, ...], Any]()

    def get_token(self, *scopes: str, **options: Any) -> Any:
        from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError

        known = self.tokens.get(scopes)
        if not known or known.expires_on < time.time() + 300 or options.get("claims"):
            try:
                known = self.tokens[scopes] = self.credential.get_token(*scopes, **options)
            except ClientAuthenticationError as error:  # also for want of a network
                if not known:
                    raise
                if known.expires_on < time.time():
                    cause = f"The login was not renewed, and may need `az login`: {error}"
                    raise ServiceRequestError(cause) from error
        return known


def _credential(kind: str) -> Any:
    """Create the credential of a profile's kind.

    Only the two that are asked for by name probe the machine's metadata address.
    """
    from azure import identity

    if kind == "cli":
        return identity.ChainedTokenCredential(
            identity.EnvironmentCredential(), identity.AzureCliCredential(process_timeout=60)
        )
    return (
        identity.DefaultAzureCredential()
        if kind == "default"
        else identity.ManagedIdentityCredential()
    )


@cache
def _connect(settings: str) -> tuple[Any, Any, str]:
    extras.require("azure.ai.ml", "azure", "An Azure ML target")
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    from azure.ai.ml import MLClient

    logging.getLogger("azure.ai.ml").setLevel(logging.CRITICAL)
    profile = AzureProfile.model_validate_json(settings)
    name, metadata = str(profile.cloud), {}
    if profile.endpoints:
        name, metadata = (
            f"cloud-{digest_of(profile.endpoints)[:8]}",
            {"cloud_metadata": profile.endpoints},
        )
    credential = _CachingCredential(_credential(profile.credential))
    place = profile.subscription, profile.resource_group, profile.workspace
    client = MLClient(
        credential, *place, enable_telemetry=False, show_progress=False, cloud=name, **metadata
    )
    return client, credential, name


def connect(profile: AzureProfile) -> tuple[Any, Any]:
    """Return the SDK's client, and the credential that it uses."""
    client, credential, cloud = _connect(profile.model_dump_json())
    os.environ["AZUREML_CURRENT_CLOUD"] = cloud  # the SDK reads it anew for each upload
    return client, credential


@contextmanager
def explain_errors(doing: str) -> Iterator[None]:
    """Turn the SDK's errors into Trainway's, with a cause that starts with `doing`."""
    extras.require("azure.ai.ml", "azure", "An Azure ML target")
    from azure.ai.ml.exceptions import MlException
    from azure.core import exceptions

    try:
        yield
    except (exceptions.AzureError, MlException) as error:
        text = " ".join(redact(str(error)).split())[:600].rstrip(".")
        status, cause = getattr(error, "status_code", None) or 0, f"{doing} failed: {text}."
        if isinstance(error, exceptions.ClientAuthenticationError) and status != 403:
            raise BadInput(
                cause,
                "Run `az login`, or set `credential` in the profile.",
                code="azure.not_signed_in",
            ) from None
        if status == 403:
            roles = "AzureML Data Scientist and AzureML Compute Operator on the workspace"
            raise BadInput(
                cause,
                f"You need {roles}, and Storage Blob Data Contributor on its storage.",
                code="azure.forbidden",
            ) from None
        if "quota" in text.lower():
            raise BadInput(cause, QUOTA_ADVICE, code="azure.quota_exceeded") from None
        if is_transient(error):
            raise AzureDown(
                cause, "Check the network. A job goes on, and `trainway resume` joins it."
            ) from None
        raise BadInput(cause, "Check the profile.", code="azure.request_refused") from None


def is_transient(error: Exception) -> bool:
    """Tell whether one of the SDK's errors is transient."""
    from azure.core.exceptions import ServiceRequestError, ServiceResponseError

    status = getattr(error, "status_code", None) or 0
    unanswered = isinstance(error, ServiceRequestError | ServiceResponseError)
    return unanswered or status in (408, 429) or status >= 500


def if_it_exists(get: Callable[[], Found]) -> Found | None:
    """Call `get`, and return None if Azure has no such resource."""
    from azure.core.exceptions import ResourceNotFoundError

    try:
        return get()
    except ResourceNotFoundError:
        return None


def entity(kind: str, yaml: str) -> Any:
    """Load the SDK's object for a document of `az ml`, such as a `job` or `data`."""
    from azure.ai import ml

    return getattr(ml, f"load_{kind}")(io.StringIO(yaml))


class Workspace:
    """The base class of the target's parts. It signs in only when the client is first needed."""

    def __init__(self, profile: AzureProfile, home: Home) -> None:
        self.profile, self.home = profile, home

    @property
    def client(self) -> Any:
        return connect(self.profile)[0]
