"""The images that a model of the recipe `image` predicts on."""

import base64
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from trainway.data.formats.table_files import is_table, read_table
from trainway.data.sources.listing import Listing
from trainway.data.store.versions import Store, Version
from trainway.models.config import ModelConfig
from trainway.models.predictions import Item
from trainway.recipes.common.inputs import InputReader
from trainway.recipes.image.data import idx, image_parquet
from trainway.recipes.image.data.image_files import has_image_suffix, images_in
from trainway.recipes.image.data.image_finder import Finder
from trainway.spec.fields import ON_TARGET

if TYPE_CHECKING:
    import numpy as np
    import pandas


class ImageReader(InputReader):
    """The reader of image files, and of tables that hold or name them."""

    data_kind = "images"
    noun = "images"
    upload_label = "An image"
    items_per_part = 128
    json_key = "image"
    sample_file, form = "cat.jpg", "images"

    @classmethod
    def example(cls, config: ModelConfig, usual: dict[str, object]) -> Any:
        Image.new("RGB", (8, 8), "grey").save(file := io.BytesIO(), "png")
        return {"image": base64.b64encode(file.getvalue()).decode()}

    @classmethod
    def with_full_paths(cls, frame: "pandas.DataFrame", base: Path) -> "pandas.DataFrame":
        def full_path(cell: object) -> object:
            if not isinstance(cell, str | os.PathLike):
                return cell
            name = os.fspath(cell)
            return str(base / os.path.expanduser(name)) if has_image_suffix(name) else name

        return frame.map(full_path)

    def readable(self, listing: Listing) -> list[str]:
        return images_in(listing) or [
            name for name in listing if image_parquet.image_column(listing[name].path, name)
        ]

    def read_file(self, name: str, path: str) -> Iterator[Item]:
        if not is_table(name):
            yield {"input": name, "path": path}
        elif image_parquet.image_column(path, name):
            for number, content in enumerate(image_parquet.read_embedded_images(path, name), 1):
                yield {"input": f"{name}#{number}", "bytes": base64.b64encode(content).decode()}
        else:
            table = read_table(Path(path), name, "path", encoding=self.data.encoding)
            finder = Finder(Path(path).parent)
            column = finder.column_of(table)
            for _, row in table.rows:
                found = finder.find(row[column], name)
                content_or_error: Item = (
                    {"error": found} if isinstance(found, str) else {"path": found[1].path}
                )
                yield Item(input=row[column]) | content_or_error

    def read_version(self, version: Version) -> Iterator[Item]:
        store = Store(self.home)
        samples, path_of = store.manifest(version.digest).samples, store.paths(version.digest)
        if (
            self.target
            and not self.target.is_this_machine
            and not store.has_bytes_of(version.digest)
        ):
            for sample in samples:
                name = path_of(sample.path).relative_to(self.home.root).as_posix()
                yield {"input": sample.id, "path": self.target.storage.path(name), "there": True}
            return
        self.require_here(version)
        arrays: dict[str, np.ndarray] = {}
        for sample in samples:
            if sample.row is None:
                yield {"input": sample.id, "path": str(path_of(sample.path))}
                continue
            if sample.path not in arrays:  # an IDX file, like MNIST's
                arrays = {sample.path: idx.read(path_of(sample.path), sample.path, 3)}
            Image.fromarray(arrays[sample.path][sample.row]).save(file := io.BytesIO(), "bmp")
            yield {"input": sample.id, "bytes": base64.b64encode(file.getvalue()).decode()}

    def read_on_target(self, given: str) -> Iterator[Item]:
        if not self.target:
            yield from super().read_on_target(given)
            return
        folder = given.removeprefix(ON_TARGET).rstrip("/")
        for name in sorted(self.target.storage.sizes(folder)):
            # Their content is not here, so a file without a suffix is tried too.
            may_be_image = has_image_suffix(name) or not Path(name).suffix
            if may_be_image and not any(part.startswith(".") for part in name.split("/")):
                yield {"input": f"{folder}/{name}", "path": f"{folder}/{name}", "there": True}
