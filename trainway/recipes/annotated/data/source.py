"""A source as the readers of annotations see it. No path in a file leads out of its listing."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from trainway.core.errors import BadInput
from trainway.core.text import decode_text
from trainway.data.sources.listing import Listing
from trainway.recipes.annotated.data.formats.mask_pairs import MaskPairs, pair_masks
from trainway.recipes.annotated.data.partners import Partners
from trainway.recipes.image.data.image_files import has_image_suffix
from trainway.recipes.image.data.image_finder import Finder

HEAD_BYTES = 2**16  # in which a file shows what it is
FILES_TRIED = 20  # of those that hardly hold annotations, as in a source without images
DECLARED_ENCODING = re.compile(r"""<\?xml[^>]*encoding=["']((?!utf)[\w-]+)""", re.I)


@dataclass(frozen=True)
class Source:
    """A source's files, with its images told from its masks. `encoding` is `data.encoding`."""

    listing: Listing
    encoding: str | None = None

    @cached_property
    def masks(self) -> MaskPairs:
        return pair_masks(list(filter(has_image_suffix, self.listing)), self.listing)

    @cached_property
    def images(self) -> Listing:
        return {
            n: e for n, e in self.listing.items() if has_image_suffix(n) and n not in self.masks
        }

    @cached_property
    def partners(self) -> Partners:
        return Partners(self.images)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.images)

    def find_image(self, written: str, file: str) -> tuple[str | None, str]:
        """Return the image that a file names, or None and why there is none."""
        found = self.finder.find(written, file)
        return (None, f"it names {written}: {found}") if isinstance(found, str) else (found[0], "")

    def named(self, *suffixes: str) -> list[str]:
        """List the files with one of these suffixes, in any letter case."""
        names = [name for name in self.listing if name.lower().endswith(suffixes)]
        return names if self.images else names[:FILES_TRIED]

    def documents(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the `head` of each JSON file, unless it is one of many named after images."""
        names = self.named(".json")
        for name in names:
            if len(names) <= FILES_TRIED or not self.partners.find(name):
                yield name, self.head(name)

    def head(self, name: str) -> str:
        """Return the ASCII characters at a file's start, whatever its encoding."""
        try:
            with open(self.listing[name].path, "rb") as file:
                return file.read(HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore").lstrip()
        except OSError:
            return ""

    def text(self, name: str, encoding: str | None = None) -> str:
        """Read a file of text.

        Raises:
            BadInput: If it cannot be read or decoded.
        """
        try:
            raw = Path(self.listing[name].path).read_bytes()
        except OSError as error:
            cause = f"Cannot read {name}: {error.strerror}."
            raise BadInput(cause, code="source.unreadable_file") from error
        # Files that were joined keep their byte order marks.
        text = decode_text(raw, self.encoding or encoding, name=name)
        return text.replace("\ufeff", "").rstrip("\x1a")

    def lines(self, name: str) -> list[tuple[int, str]]:
        """List a file's lines with their numbers, without blank ones and comments."""
        lines = enumerate(map(str.strip, self.text(name).splitlines()), 1)
        return [(number, line) for number, line in lines if line and not line.startswith("#")]

    def json(self, name: str) -> Any:
        """Parse a JSON file.

        Raises:
            BadInput: If it is not JSON.
        """
        text = self.text(name)
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            cause = f"{name} is not whole JSON: {error}."
            raise BadInput(cause, "Export it again.", code="annotation.invalid_json") from error

    def xml(self, name: str) -> ElementTree.Element:
        """Parse an XML file, and drop any namespace from its tags.

        Raises:
            BadInput: If it is not XML, or declares entities, which can expand without bound.
        """
        declared = DECLARED_ENCODING.match(self.head(name))
        try:
            text = self.text(name, declared[1] if declared else None)
        except LookupError:  # Python does not know that encoding.
            text = self.text(name)
        if "<!ENTITY" in text:
            cause = f"{name} declares XML entities, which no labelling tool writes."
            raise BadInput(cause, "Remove its DOCTYPE.", code="annotation.xml_entities")
        try:
            root = ElementTree.fromstring(text.strip())
        except ElementTree.ParseError as error:
            cause = f"{name} is not whole XML: {error}."
            raise BadInput(cause, "Export it again.", code="annotation.invalid_xml") from error
        if root.tag.startswith("{"):
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]
        return root
