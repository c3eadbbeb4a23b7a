"""A lab's MLflow with its own sign-in, the app `basic-auth`, and members who each have a home."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

from trainway.client.api import Client
from trainway.core.home import Home
from trainway.servers.addresses import free_port
from trainway.servers.service import Service
from trainway.tracking import mlflow_store

PASSWORD = "only-for-this-test"
MEMBERS = ("author", "colleague", "reader")
SETTINGS = """[mlflow]
default_permission = READ
database_uri = sqlite:///{folder}/users.db
admin_username = admin
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
auth_cache_ttl_seconds = 600
"""


@dataclass
class Lab:
    uri: str
    new_home: object
    homes: dict[str, Home] = field(default_factory=dict)

    def variables(self, user, home=None):
        """What a member exports. `home` names another home than their usual one."""
        if (name := home or user) not in self.homes:
            self.homes[name] = self.new_home()
        return {
            "MLFLOW_TRACKING_URI": self.uri,
            "MLFLOW_TRACKING_USERNAME": user,
            "MLFLOW_TRACKING_PASSWORD": PASSWORD,
            "TRAINWAY_HOME": str(self.homes[name].root),
        }

    @contextmanager
    def signed_in(self, user, home=None):
        """Be that member for the block, and yield their client."""
        with mock.patch.dict(os.environ, self.variables(user, home)):
            yield Client(quiet=True)

    @contextmanager
    def administering(self):
        from mlflow.server.auth.client import AuthServiceClient

        with self.signed_in("admin"):
            yield AuthServiceClient(self.uri)

    def mlflow(self):
        """MLflow's own client, as whoever is signed in."""
        return mlflow_store.connect(Home.open(), self.uri)

    def grant(self, user, permission, name, kinds=("experiment", "registered_model")):
        """Give a member a permission on the experiment and the model of this name."""
        with self.administering() as users:
            for kind in kinds:
                experiment = kind == "experiment" and self.mlflow().get_experiment_by_name(name)
                key = experiment.experiment_id if experiment else name
                users.grant_user_permission(user, kind, key, permission)


@contextmanager
def lab_server(new_home):
    home, port = new_home(), free_port()
    (home / "auth.ini").write_text(SETTINGS.format(folder=home.root))
    argv = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth"]
    argv += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    argv += ["--backend-store-uri", mlflow_store.home_store_uri(home)]
    argv += ["--artifacts-destination", str(home / "served")]
    settings = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_AUTH_CONFIG_PATH": str(home / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
    }
    with Service(home, "mlflow", argv, settings) as mlflow:
        mlflow.wait_for(f"http://127.0.0.1:{port}/health")
        lab = Lab(f"http://127.0.0.1:{port}", new_home, {"server": home})
        with lab.administering() as users:
            for user in MEMBERS:
                users.create_user(user, PASSWORD)
        yield lab
