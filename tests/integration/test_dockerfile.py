"""An exported Dockerfile installs the system libraries that a model's wheels need."""

import re
import subprocess
from importlib.metadata import files

from trainway.production.docker import DOCKERFILE

# What Python's slim image has: glibc, and the runtimes of C++ and zlib.
IN_THE_BASE = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so")
DEBIAN_PACKAGES = {"libgomp.so.1": "libgomp1"}


def test_the_image_has_what_lightgbm_links_to():
    binaries = {file.name: file.locate() for file in files("lightgbm") if ".so" in file.suffixes}
    headers = subprocess.check_output(["readelf", "-d", *binaries.values()], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.+)\]", headers)) - set(binaries)
    missing = {DEBIAN_PACKAGES[name] for name in needed if not IN_THE_BASE.match(name)}
    installed = re.findall(r"apt-get install ([^&\n]*)", DOCKERFILE)
    assert needed and missing <= set(" ".join(installed).split())
