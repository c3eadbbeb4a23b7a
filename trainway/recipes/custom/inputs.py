"""The files that a model of a user's own recipe predicts on."""

from collections.abc import Iterator

from trainway.core.errors import BadInput
from trainway.data.sources.listing import Listing
from trainway.data.store.versions import Version
from trainway.models.config import ModelConfig
from trainway.models.predictions import Item
from trainway.recipes.common.inputs import InputReader


class FileReader(InputReader):
    """The reader that gives a custom recipe each file as it is."""

    data_kind = "files"
    noun = "files"
    upload_label = "A file"
    items_per_part = 32
    takes_any_file = True

    @classmethod
    def answer_columns(cls, config: ModelConfig, embeddings: bool) -> list[str]:
        if embeddings:
            raise BadInput(
                "A model of your own recipe gives only what its method predict returns.",
                code="model.no_embeddings",
            )
        return []

    def readable(self, listing: Listing) -> list[str]:
        return list(listing)

    def read_file(self, name: str, path: str) -> Iterator[Item]:
        yield {"input": name, "path": path}

    def read_version(self, version: Version) -> Iterator[Item]:
        raise BadInput(
            f"Only the recipe knows which files of {version.name} are inputs.",
            "Name those.",
            code="input.needs_file_names",
        )
