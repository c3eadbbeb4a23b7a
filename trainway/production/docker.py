"""A folder from which Docker builds a server of one pinned version."""

from __future__ import annotations

import importlib.metadata
import shutil
import sys
from pathlib import Path

from trainway.production.servable import SOURCE_ROOT, Servable

# What the server itself imports, with the readers of uploaded files.
NEEDS = (
    *("cyclopts", "fastapi", "prometheus-client", "python-multipart", "rich", "uvicorn"),
    *("chardet", "filelock", "fsspec", "httpx", "numpy", "pathspec", "psutil"),
    *("pillow", "pillow-heif", "pyarrow", "pydantic", "python-calamine", "pyyaml", "tenacity"),
)
SOURCES = ("app/cli", "app/serve", "training", "trainway")
DOCKERFILE = """\
# Serves {name}/{version}, with no registry.
#   docker build -t {tag} .
#   docker run -p 8000:8000 -e TRAINWAY_TOKEN {tag}
FROM python:{python}-slim
# LightGBM's wheel needs the system's OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
WORKDIR /srv
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
RUN useradd --create-home trainway
COPY --chown=trainway . .
USER trainway
ENV PYTHONPATH=/srv/src
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health').raise_for_status()"]
CMD ["python", "-m", "app.cli.main", "serve", "/srv", "--host", "0.0.0.0", "--port", "8000"]
"""


def write(servable: Servable, folder: Path) -> None:
    """Write the model, its requirements and a Dockerfile into a folder.

    Trainway is on no package index, so its source goes along.
    """
    servable.save(folder)
    for source in SOURCES:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(SOURCE_ROOT / source, folder / "src" / source, ignore=ignore)
    pins = {name: _pinned(name) for name in NEEDS}
    pins |= {pin.partition("==")[0].lower(): pin for pin in servable.config.get("requirements", ())}
    (folder / "requirements.txt").write_text("".join(f"{pins[name]}\n" for name in sorted(pins)))
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    tag = f"{servable.name.lower().strip('._-')}:{servable.version}"
    (folder / "Dockerfile").write_text(
        DOCKERFILE.format(name=servable.name, version=servable.version, tag=tag, python=python)
    )


def _pinned(name: str) -> str:
    try:
        return f"{name}=={importlib.metadata.version(name)}"
    except importlib.metadata.PackageNotFoundError:  # The extra `serve` need not be installed here.
        return name
