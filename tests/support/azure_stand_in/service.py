"""Azure Resource Manager's side of one workspace. Each PUT is checked against Microsoft's schema."""

import base64
import http.server
import json
import re
import uuid
from datetime import datetime, timedelta, timezone
from functools import cache
from urllib.parse import parse_qs, urlencode, urlsplit

import jsonschema
from azure.storage.blob import ContainerClient, generate_container_sas
from referencing import Registry
from referencing.jsonschema import DRAFT4

from tests.support.azure_stand_in.nodes import Execution
from tests.support.paths import ROOT
from tests.support.processes import venv_beside

SCHEMAS = ROOT.parent / "shared/reference/azure-schemas"
ACCOUNT, KEY = "account", base64.b64encode(b"only for Azurite").decode()
PROVIDER = "providers/Microsoft.MachineLearningServices"
WORKSPACE = f"/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/group/{PROVIDER}/workspaces/space"


SIZES = [
    {
        "name": "Standard_D2s_v3",
        "family": "standardDSv3Family",
        "vCPUs": 2,
        "gpus": 0,
        "memoryGB": 8.0,
    },
    {
        "name": "Standard_NC4as_T4_v3",
        "family": "Standard NCASv3_T4 Family",
        "vCPUs": 4,
        "gpus": 1,
        "memoryGB": 28.0,
    },
]


QUOTAS = {"TotalDedicatedCores": 24, "TotalLowPriorityCores": 8, "standardDSv3Family": 24}
QUOTAS |= {"Standard NCASv3_T4 Family": 0}


class Refusal(Exception):
    pass


def loosened(value):
    """`additionalProperties: false` breaks the schemas' own polymorphic types."""
    if isinstance(value, dict):
        return {
            k: loosened(v) for k, v in value.items() if (k, v) != ("additionalProperties", False)
        }
    return [loosened(item) for item in value] if isinstance(value, list) else value


@cache
def validator(version, kind):
    def load(name):
        return loosened(json.loads((SCHEMAS / name).read_text(encoding="utf-8-sig")))

    schema = load(f"Microsoft.MachineLearningServices.{version}.json")
    common = DRAFT4.create_resource(load("common.definitions.json"))
    registry = Registry().with_resource(
        "https://schema.management.azure.com/schemas/common/definitions.json", common
    )
    own = schema["resourceDefinitions"][f"workspaces_{kind}"] | {
        "definitions": schema["definitions"]
    }
    return jsonschema.Draft4Validator(own, registry=registry)


def beyond_limits(name, properties):
    """The limits of Microsoft's docs and of its error messages, which the schemas lack."""
    kind, asset, *version = name.split("/")[:2] + name.split("/")[3:]
    if kind != "codes" and not re.fullmatch(r"[A-Za-z0-9][\w-]{0,254}", asset, re.ASCII):
        return f"{asset} is not a name."
    if kind in ("data", "environments") and len(version[0]) > 30:
        return "Argument 'version' exceeded maximum length of 30"
    tags = properties.get("tags") or {}
    if len(tags) > 50 or any(len(key) > 100 or len(text) > 1000 for key, text in tags.items()):
        return "There are too many tags, or one is too long."
    return None


class Workspace:
    def __init__(self, folder, url, proxy, token):
        self.folder, self.url, self.token = folder, url, token
        self.resources, self.executions, self.puts = {}, {}, []
        self.troubles = []  # statuses to answer the next requests with
        self.keyless = False
        self.sees_subscription = True  # which a workspace's data scientist does not
        self.node_errors = []  # while there are any, no job gets nodes
        self.tracking = {}  # the variables that give a job its MLflow run
        self.reach = {
            "proxies": {"https": proxy},
            "connection_verify": str(folder / "ca.pem"),
            "use_env_settings": False,
        }
        self.blobs = ContainerClient(
            f"https://{ACCOUNT}.blob.core.test", "store", KEY, **self.reach
        )
        self.blobs.create_container()
        self.python = venv_beside(folder / "image")
        places = (
            "resource_manager",
            "azure_portal",
            "active_directory",
            "aml_resource_id",
            "registry_discovery_endpoint",
        )
        self.profile = {
            "kind": "azureml",
            "subscription": WORKSPACE.split("/")[2],
            "resource_group": "group",
        }
        self.profile |= {"workspace": "space", "size": "Standard_D2s_v3", "cluster": "cpus"}
        self.profile["endpoints"] = dict.fromkeys(places, f"{url}/") | {
            "storage_endpoint": "core.test"
        }

    def signature(self):
        expiry = datetime.now(timezone.utc) + timedelta(hours=1)
        return generate_container_sas(ACCOUNT, "store", KEY, permission="racwdl", expiry=expiry)

    def page(self, items, path, query):
        """Two at a time, so that paging is exercised."""
        start = int(query.get("$skip", 0))
        more = f"{self.url}{path}?{urlencode(query | {'$skip': start + 2})}"
        return {"value": items[start : start + 2]} | (
            {"nextLink": more} if items[start + 2 :] else {}
        )

    def datastore(self, name):
        credentials = {"credentialsType": "None" if self.keyless else "AccountKey"}
        place = {
            "accountName": ACCOUNT,
            "containerName": "store",
            "endpoint": "core.test",
            "protocol": "https",
        }
        properties = {
            "datastoreType": "AzureBlob",
            "isDefault": True,
            "credentials": credentials,
            **place,
        }
        return {"id": f"{WORKSPACE}/datastores/{name}", "name": name, "properties": properties}

    def get(self, path, query):
        space = {"id": WORKSPACE, "name": "space", "location": "north", "properties": {}}
        name = path.removeprefix(f"{WORKSPACE}/")
        if path == WORKSPACE:
            return space
        if path.endswith("/workspaces"):
            return {"value": [space]}
        if "/locations/" in path and not self.sees_subscription:
            raise Refusal(403, "AuthorizationFailed", f"The client may not read {path}.")
        if name.startswith("computes/") and name in self.resources:
            errors = [{"error": error} for error in self.node_errors]
            self.resources[name]["properties"]["properties"]["errors"] = errors
        if path.endswith("/north/vmSizes"):
            return {"value": SIZES}
        if path.endswith("/north/usages"):
            usages = [
                {"name": {"value": k}, "limit": v, "currentValue": 0} for k, v in QUOTAS.items()
            ]
            return self.page(usages, path, query)
        if path.startswith("/operations/"):
            return {"status": "Succeeded"}
        if name == "datastores":
            return {"value": [self.datastore("workspaceblobstore")]}
        if name in ("datastores/workspaceblobstore", "datastores/workspaceartifactstore"):
            return self.datastore(name.partition("/")[2])
        if "hash" in query:
            codes = (v for k, v in self.resources.items() if k.startswith("codes/"))
            return {
                "value": [
                    c
                    for c in codes
                    if c["properties"]["properties"]["hash_sha256"] == query["hash"]
                ]
            }
        if name in self.executions:
            self.resources[name]["properties"]["status"] = self.executions[name].status
        if name in self.resources:
            return self.resources[name]
        versions = [
            v
            for k, v in self.resources.items()
            if k.startswith(f"{name.removesuffix('/versions')}/versions/")
        ]
        if versions and name.endswith("/versions"):
            return self.page(versions[::-1], path, query)
        if versions:
            latest = {"latestVersion": versions[-1]["name"], "nextVersion": str(len(versions) + 1)}
            return {
                "id": path,
                "name": name.rpartition("/")[2],
                "properties": latest | {"dataType": "uri_folder"},
            }
        raise Refusal(404, "ResourceNotFound", f"{name} was not found.")

    def put(self, path, query, body):
        name, version = path.removeprefix(f"{WORKSPACE}/"), query["api-version"]
        kinds, own = name.split("/")[::2], name.rpartition("/")[2]
        if kinds[0] == "codes":  # the SDK sends this as a number
            body["properties"]["properties"]["hash_version"] = str(
                body["properties"]["properties"]["hash_version"]
            )
        whole = body | {
            "name": own,
            "apiVersion": version,
            "type": f"{PROVIDER[10:]}/workspaces/{'/'.join(kinds)}",
        }
        if error := jsonschema.exceptions.best_match(
            validator(version, "_".join(kinds)).iter_errors(whole)
        ):
            raise Refusal(400, "BadRequest", f"{error.json_path}: {error.message[:300]}")
        if problem := beyond_limits(name, body["properties"]):
            raise Refusal(400, "UserError", problem)
        if name in self.resources and kinds[0] != "computes":
            raise Refusal(409, "Conflict", f"{name} exists already.")
        self.puts.append(name)
        stored = body | {
            "id": path,
            "name": own,
            "systemData": {"createdAt": "2026-01-01T00:00:00Z"},
        }
        properties = stored["properties"]
        if kinds[0] == "computes":
            properties["provisioningState"] = "Succeeded"
        elif kinds[0] == "models":
            properties["flavors"] = {}
        elif kinds[0] == "jobs":
            for key in ("computeId", "environmentId", "codeId"):
                self.get(properties[key], {})
            studio = {
                "jobServiceType": "Studio",
                "endpoint": f"{self.url}/runs/{own}?wsid={WORKSPACE}",
            }
            properties |= {"status": "NotStarted", "services": {"Studio": studio}}
            self.executions[name] = Execution(self, own, properties)
        self.resources[name] = stored
        return stored

    def post(self, path):
        if path.endswith("/listSecrets") and not self.keyless:
            return {"secretsType": "Sas", "sasToken": self.signature()}
        if path.endswith("/startPendingUpload"):
            container = self.blobs._get_blob_service_client().create_container(
                name := uuid.uuid4().hex
            )
            expiry = datetime.now(timezone.utc) + timedelta(hours=1)
            signature = generate_container_sas(
                ACCOUNT, name, KEY, permission="racwdl", expiry=expiry
            )
            credential = {"credentialType": "SAS", "sasUri": f"{container.url}?{signature}"}
            return {
                "blobReferenceForConsumption": {"blobUri": container.url, "credential": credential}
            }
        if job := re.search(r"/(jobs/[^/]+)/cancel$", path):
            self.executions[job[1]].end("Canceled")
            return {}
        raise Refusal(403, "AuthorizationFailed", f"{path} is not allowed.")


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        workspace, address = self.server.workspace, urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(address.query).items()}
        body, headers = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}
        try:
            if workspace.troubles:
                headers["Retry-After"] = "0"
                raise Refusal(workspace.troubles.pop(0), "Trouble", "Try again.")
            if self.headers["Authorization"] != f"Bearer {workspace.token}":
                raise Refusal(401, "InvalidAuthenticationToken", "The token is not valid.")
            if self.command == "PUT":
                status, reply = 201, workspace.put(address.path, query, json.loads(body))
                if "/computes/" in address.path:
                    headers["Azure-AsyncOperation"] = f"{workspace.url}/operations/1"
            elif self.command == "POST":
                status, reply = 200, workspace.post(address.path)
            else:
                status, reply = 200, workspace.get(address.path, query)
        except Refusal as refusal:
            status, reply = (
                refusal.args[0],
                {"error": dict(zip(("code", "message"), refusal.args[1:], strict=True))},
            )
        content = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in (
            headers | {"Content-Type": "application/json", "Content-Length": len(content)}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *arguments):
        pass
