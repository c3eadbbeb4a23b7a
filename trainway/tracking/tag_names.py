"""The names of the tags that Trainway puts on MLflow's runs, models and versions."""

from collections.abc import Mapping

PREFIX = "trainway."

# A version's lineage. Its run has most of these too.
RUN_ID_TAG = "trainway.run_id"
RECIPE_TAG = "trainway.recipe"
DATASET_TAG = "trainway.dataset"  # as NAME:VERSION
DATASET_DIGEST_TAG = "trainway.dataset_digest"
CODE_DIGEST_TAG = "trainway.code_digest"
ENVIRONMENT_DIGEST_TAG = "trainway.environment_digest"
LIBRARY_DIGEST_TAG = "trainway.library_digest"
NETWORK_TAG = "trainway.network"
STARTED_FROM_TAG = "trainway.started_from"
# These three are lists, with spaces between the items.
PARENTS_TAG = "trainway.parents"
USED_DATASETS_TAG = "trainway.used_datasets"
USED_DIGESTS_TAG = "trainway.used_dataset_digests"

# A version.
USER_TAG = "trainway.user"
NOTICE_TAG = "trainway.notice."  # and then a time; what a colleague did to it. Also on its run.
WEIGHTS_SHA256_TAG = "trainway.weights_sha256"
FILES_TAG = "trainway.files_sha256"
METRICS_TAG = "trainway.metrics"  # as JSON
REASON_TAG = "trainway.verdict"
EVIDENCE_TAG = "trainway.evidence"  # the run's verdict as JSON, which nothing overwrites
PROMOTIONS_TAG = "trainway.promotions"  # when and why a version became the champion
EXPORT_TAG = "trainway.export."  # and then a format
EVALUATION_TAG = "trainway.evaluation."  # and then the start of a dataset's digest
LOADER_TAG = "trainway.loader"  # as JSON, one that was attached later
MLFLOW_VERSION_TAG = "trainway.mlflow_version"  # on its copy in a target's own registry

# A registered model.
HISTORY_TAG = "trainway.champions"  # the versions that have held the alias, oldest first

# A run.
FLOW_TAG = "trainway.flow"
ERROR_TAG = "trainway.error"
TRIAL_TAG = "trainway.trial"  # the trial's state
BEST_TRIAL_TAG = "trainway.best_trial"
OUTPUT_DATASET_TAG = "trainway.output_dataset"
STATE_TAG = "trainway.state"  # as JSON, for other homes

# MLflow's own, on a run.
MLFLOW_USER_TAG = "mlflow.user"
MLFLOW_NOTE_TAG = "mlflow.note.content"
MLFLOW_PARENT_TAG = "mlflow.parentRunId"
# These are on its version too.
GIT_COMMIT_TAG = "mlflow.source.git.commit"
GIT_BRANCH_TAG = "mlflow.source.git.branch"
GIT_REMOTE_TAG = "mlflow.source.git.repoURL"
GIT_DIRTY_TAG = "mlflow.source.git.dirty"


def as_tags(values: Mapping[str, object]) -> dict[str, str]:
    """Turn values by short name, such as a lineage, into tags."""
    return {PREFIX + name: str(value) for name, value in values.items()}
