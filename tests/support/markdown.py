"""The docs' code blocks."""

import re
from typing import NamedTuple

BLOCK = re.compile(r'^ *```(\w*)(?: title="(.*?)")?\n(.*?)^ *```$', re.S | re.M)


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks_in(page):
    return [Block(*found) for found in BLOCK.findall(page.read_text())]


def texts_in(pages, language):
    return [one.text for page in pages for one in blocks_in(page) if one.language == language]


def commands_in(pages):
    """Each `trainway` command once, in the pages' order."""
    scripts = (text.replace("\\\n", "") for text in texts_in(pages, "sh"))
    lines = dict.fromkeys(line.strip() for script in scripts for line in script.splitlines())
    return [line for line in lines if line.startswith("trainway ")]
