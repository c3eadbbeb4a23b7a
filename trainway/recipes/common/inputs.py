"""Reading what the user named as the items that a model predicts on, in order.

An item has the `input` that its row will show, and one of `path`, `bytes` (in base 64), `text`,
`values`, or the `error` that keeps it from being read.
"""

import base64
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.progress import Progress
from trainway.data.labels import tags
from trainway.data.report.findings import Findings
from trainway.data.sources import fetcher
from trainway.data.sources.listing import Listing
from trainway.data.store.objects import verify_object
from trainway.data.store.versions import Store, Version
from trainway.models.config import ModelConfig
from trainway.models.predictions import Answer, Item
from trainway.recipes.common.output_formats import OutputFormat
from trainway.spec.fields import DATASET_VERSION, ON_TARGET, URL
from trainway.spec.model import Data
from trainway.targets.base import Target

if TYPE_CHECKING:
    import pandas

Form = Literal["images", "text", "chat", "table", "files"]
LOGGED_FILE = re.compile(r"input-\d{19}")  # an input that a server has kept, whatever its format
REQUEST = "request"  # the name of an input that has none


@dataclass
class InputReader(ABC):
    """The reader of a model's inputs. A recipe's subclass says which files it reads, and how.

    `read_upload` and `read_json` are for what a server is sent, and never open a file that it
    names.
    """

    data_kind: ClassVar[str]  # the name of the kind whose dataset versions it reads
    noun: ClassVar[str]  # for its items
    upload_label: ClassVar[str]
    items_per_part: ClassVar[int]
    items_per_batch: ClassVar[int] = 16  # of a server, whose callers wait for the whole batch
    json_key: ClassVar[str] = "file"  # under which a request holds one input
    takes_typed_text: ClassVar[bool] = False  # an input that names no file is itself an item
    takes_any_file: ClassVar[bool] = False  # so a request that looks like JSON may be a file
    reads_rows: ClassVar[bool] = False  # its items are small, and a file of them has a header
    reads_columns: ClassVar[bool] = False  # it follows `by_column`
    has_threshold: ClassVar[bool] = False  # its model follows `PredictOptions.threshold`
    sample_file: ClassVar[str] = "input.bin"  # for examples of requests
    form: ClassVar[Form] = "files"  # with which the web app tries a model

    home: Home
    config: ModelConfig  # the packaged model's
    data: Data
    base: Path  # of relative paths
    scratch: Path
    progress: Progress
    target: Target | None = None
    by_column: bool = False  # Each item is many `rows`, which `Scoring.predict_columns` takes.

    @classmethod
    def answer_columns(cls, config: ModelConfig, embeddings: bool) -> list[str]:
        """List the columns of the model's answers.

        Raises:
            BadInput: If `embeddings` are asked of a model that has none.
        """
        if embeddings:
            return ["embedding"]
        return (
            ["labels", "probabilities"]
            if config.get("task") == tags.TASK
            else ["label", "probability"]
        )

    @classmethod
    def has_probabilities(cls, config: ModelConfig) -> bool:
        """Tell whether the model can give each class's probability."""
        is_classifier = bool({"label", "labels"} & {*cls.answer_columns(config, False)})
        return is_classifier and bool(config.get("classes")) and "runtime" not in config

    @classmethod
    def output_formats(cls) -> Mapping[str, OutputFormat]:
        """Return, by name, the forms in which its answers can be written besides tables."""
        return {}

    @classmethod
    def draw_answer(cls, config: ModelConfig, content: bytes, answer: Answer) -> bytes | None:
        """Draw an answer over the file that it is for, as a JPEG, if it is one to look at."""
        return None

    @classmethod
    def form_for(cls, config: ModelConfig) -> Form:
        """Choose the web app's form for the packaged model with this `model.json`."""
        return cls.form

    @classmethod
    def value_formats(cls, config: ModelConfig) -> dict[str, Callable[[float], str]]:
        """Return, by name, how to show those measures of an input that are no plain numbers."""
        return {}

    @classmethod
    def with_full_paths(cls, frame: "pandas.DataFrame", base: Path) -> "pandas.DataFrame":
        """Make the paths in a DataFrame absolute.

        A table's paths start from its file. A DataFrame has none, so they start from `base`.
        """
        return frame

    @classmethod
    def example(cls, config: ModelConfig, usual: dict[str, object]) -> Any:
        """Make up one input for `read_json`, or return None.

        `usual` has typical values by column.
        """
        return None

    def read_upload(self, name: str, content: bytes) -> Iterator[Item]:
        """Yield the items of a file that a server was sent."""
        yield {"input": name, "bytes": base64.b64encode(content).decode()}

    def read_json(self, values: Sequence[Any]) -> Iterator[Item]:
        """Yield an item for each value: a file in base 64, alone or under `json_key`."""
        for number, value in enumerate(values, 1):
            item, text = Item(input=f"{REQUEST}#{number}"), self.only_value(value)
            try:
                content = base64.b64decode(
                    "".join(text.rpartition("base64,")[2].split()), validate=True
                )
                yield item | {"bytes": base64.b64encode(content).decode()}
            except (AttributeError, ValueError):
                yield item | {"error": f'give a file in base 64, as {{"{self.json_key}": "…"}}'}

    def is_one_input(self, value: Any) -> bool:
        """Tell whether a request's list is a single input, and not several."""
        return False

    def only_value(self, value: Any) -> Any:
        """Return what an object has under `json_key`, or as its single member."""
        if isinstance(value, dict):
            return next(iter(value.values())) if len(value) == 1 else value.get(self.json_key)
        return value

    def as_given(self, item: Item) -> bytes | dict[str, object]:
        """Return a file's content, or a row of JSON Lines, that is read as this item again."""
        return base64.b64decode(item["bytes"])

    @abstractmethod
    def readable(self, listing: Listing) -> list[str]:
        """List those of a folder's files that this reader reads."""

    @abstractmethod
    def read_file(self, name: str, path: str) -> Iterator[Item]:
        """Yield the items of one file. `name` is what their rows show."""

    def items(self, given: str) -> Iterator[Item]:
        """Yield the items of a path, a URL, a dataset version, or a folder on the target.

        Raises:
            BadInput: If the input does not exist, or holds another kind of data.
        """
        path = self.base / os.path.expanduser(given)
        if not os.path.exists(path) and DATASET_VERSION.fullmatch(given):
            version = Store(self.home).find(given)
            if version.kind != self.data_kind:
                cause = f"{given} holds {version.kind}, which this {self.config['recipe']} model cannot read."
                raise BadInput(cause, code="dataset.wrong_kind")
            return self.read_version(version)
        if given.startswith(ON_TARGET):
            return self.read_on_target(given)
        return self.read_source(given, path)

    def read_source(self, given: str, path: Path) -> Iterator[Item]:
        """Yield the items of a file, folder, archive or URL."""
        source = given if URL.match(given) else str(path)
        fetched = fetcher.fetch(source, self.home / "downloads", Findings(), self.progress)
        if not fetched.archive and not os.path.isdir(path) and len(fetched.files) == 1:
            yield from self.read_file(given, next(iter(fetched.files.values())).path)
            return
        scratch = self.scratch / f"source-{len(list(self.scratch.glob('source-*')))}"
        listing = fetched.list_unpacked(scratch, Findings(), self.progress)
        logged = [name for name in listing if LOGGED_FILE.fullmatch(name)]
        for name in dict.fromkeys([*self.readable(listing), *logged]):
            yield from self.read_file(f"{given.rstrip('/')}/{name}", listing[name].path)

    def read_version(self, version: Version) -> Iterator[Item]:
        """Yield the items of a registered dataset version."""
        store = Store(self.home)
        self.require_here(version)
        path_of = store.paths(version.digest)
        for name in dict.fromkeys(sample.path for sample in store.manifest(version.digest).samples):
            yield from self.read_file(name, str(verify_object(path_of(name))))

    def require_here(self, version: Version) -> None:
        """Refuse a version whose files are not on this machine."""
        if not Store(self.home).has_bytes_of(version.digest):
            name = f"{version.name}:{version.version}"
            raise BadInput(
                f"The files of {name} are not here, but at {version.source}.",
                code="dataset.files_elsewhere",
            )

    def read_on_target(self, given: str) -> Iterator[Item]:
        """Yield the items of a `target://` folder. By default this refuses."""
        raise BadInput(
            f"{given} needs --target, and a model that can read a folder there.",
            code="input.needs_target",
        )
