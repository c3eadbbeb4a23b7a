"""Recognising the files that hold credentials, since a copy of the code reaches other machines."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from trainway.core.credentials import find_credential, is_placeholder, is_secret

MAX_SEARCHED_BYTES = 2**19
DATA = "json|ya?ml|toml|ini|cfg|conf|txt|csv|xml"
NAMES = GitIgnoreSpec.from_lines(
    [
        *(".env*", "*.env", ".netrc", "_netrc", ".pypirc", ".npmrc", ".pgpass", ".my.cnf", ".boto"),
        *("*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.kdbx", "*.keytab", "*.tfstate*"),
        *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", ".git-credentials", ".htpasswd"),
        *(
            ".ssh/",
            ".aws/",
            ".azure/",
            ".gnupg/",
            ".kube/",
            ".docker/",
            ".kaggle/",
            ".secrets",
            "secrets/",
        ),
        *("kaggle.json", "kubeconfig", ".databrickscfg", ".s3cfg", "rclone.conf", ".vault-token"),
    ]
)
STEMS = re.compile(
    r"\.?(.*[-_.])?(credentials?|creds|secrets?|passwords?|service[-_]?account|api[-_]?keys?|"
    rf"client_secret.*)\.({DATA})|(?!.*(pad|eos|special)).*[-_](key|token)\.txt|"
    r"\.?(credentials|(hf_|access_|api_)?token(\.json|\.txt|\.pickle)?|env\.(prod\w*|local|dev))",
    re.I,
)
BACKUP = re.compile(r"(\.(bak|old|orig|backup)|~)$")
# In code only a quoted text is a value. In files of settings, so is a bare word.
NAME = r"""(?<![\w.-])([A-Za-z_][\w.-]{0,80})["']?\]? *[:=] *"""
ASSIGNED = {
    (".py", ".ipynb"): re.compile(rf"""{NAME}\\?["']([^\s"'\\{{%]{{6,}})\\?["']"""),
    (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".sh"): re.compile(
        rf"""{NAME}["']?([^\s"',{{%]{{6,}})["']?,?\}}* *$""", re.M
    ),
}
# A text that names a secret, as in `PASSWORD_VARIABLE = "DB_PASSWORD"`.
NAMES_ANOTHER = re.compile(r"[A-Z]+(_[A-Z]+)+|[a-z]+(_[a-z]+)+")


def secret_in(path: Path) -> str | None:
    """Say what makes a file or folder a secret: its name, or a line of a small file."""
    name = BACKUP.sub("", path.name)
    slash = "/" if path.is_dir() else ""
    if NAMES.match_file(name + slash) or (path.is_file() and STEMS.fullmatch(name)):
        return "its name"
    with suppress(OSError):
        if path.is_file() and (about := path.stat()).st_size <= MAX_SEARCHED_BYTES:
            return _line_with_secret(path, about.st_mtime_ns, about.st_size)
    return None


@lru_cache(maxsize=50_000)
def _line_with_secret(path: Path, *version: int) -> str | None:
    """Find a file's first line with a secret. `version` is only the cache's key."""
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        return None
    patterns = [pattern for suffixes, pattern in ASSIGNED.items() if path.suffix in suffixes]
    assigned = (one for pattern in patterns for one in pattern.finditer(text) if _is_secret(one))
    found = find_credential(text) or next(assigned, None)
    return f"line {text.count(chr(10), 0, found.start()) + 1}" if found else None


def _is_secret(assignment: re.Match[str]) -> bool:
    name, value = assignment.groups()
    if is_placeholder(value) or NAMES_ANOTHER.fullmatch(value):
        return False
    # A bare `token` is more often a word of a text.
    return is_secret("some_token" if name.lower() == "token" else name, value)
