"""Recognising a secret by its name or by its form."""

from __future__ import annotations

import re

_ISSUERS = (
    "hf|hub|huggingface|wandb|openai|anthropic|github|gitlab|gh|slack|comet|neptune|kaggle|azure|"
    "databricks|mlflow|tracking|auth|access|api|bearer|bot|refresh|session|sas|db|pg|ssh|sql|redis|smtp"
)
_SURE_NAME = re.compile(
    rf"(PASSWORD|PASSWD|PASSPHRASE|(SECRET|PRIVATE|ACCOUNT)_?KEY|(^|_)({_ISSUERS})_?(TOKEN|KEY|PASS|PWD?)|"
    r"(^|_)(SECRET|CREDENTIAL|AUTHORIZATION|AUTH_STRING|CONNECTION_STRING|WEBHOOK)|^TOKEN)"
    r"S?(\d*|_(\d+|BASE|URL|PROD\w*|DEV|TEST|STAGING|LIVE|OLD|NEW|ADMIN))$",
    re.I,
)
_POSSIBLE_NAME = re.compile(r"(^|_)(TOKEN|KEY|PASS|PWD?|PAT|AUTH|SAS)$", re.I)
# Tokens of a vocabulary, keys of a dictionary, and passes over data.
_HARMLESS_NAME = re.compile(
    r"(^|_)(eos|bos|pad|unk|mask|sep|cls|special|stop|start|end|max|min|per|new|label|text|sort|input|"
    r"output|target|cache|metric|primary|partition|public|forward|backward)_[a-z]+$|^(no_|tokens$|(?-i:PWD)$)",
    re.I,
)
# Credentials whose issuers have given them a form of their own, so that they can be found.
_KNOWN_FORM = re.compile(
    r"(?<![\w+/-])(hf_[A-Za-z]{34}|gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{60}|glpat-[\w-]{20}|"
    r"sk-(proj|ant|svcacct|admin)-[\w-]{30}|sk-[A-Za-z0-9]{32}|[sr]k_live_\w{20}|pypi-AgE[\w-]{40}|"
    r"A[KS]IA[0-9A-Z]{16}\b|AIza[\w-]{35}(?![\w+/-])|xox[abprs]-\d[\w-]{15}|"
    r"dapi[0-9a-f]{32}|wandb_v1_\w{40}|AccountKey=[\w+/]{80}|Bearer [\w.~+/-]{16})|"
    r"hooks\.slack\.com/services/T\w+/B\w+/\w{20}|discord\.com/api/webhooks/\d+/[\w-]{40}|"
    r"webhook\.office\.com/webhook\w*/[\w@-]{30}|-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\n)+\w"
)
_IN_URL = re.compile(r"://[\w.-]+:([\w!%+=.-]{8,})@(?!localhost|127\.0\.0\.1)")
_PLACEHOLDER = re.compile(
    r"x{4}|\*{3}|\.\.\.|your|example|change.?me|placeholder|dummy|^(my.?)?pass(word)?$", re.I
)
# A switch, a reference, a path, or a token of a vocabulary like <eos>.
_NO_VALUE = re.compile(
    r"|true|false|yes|no|on|off|none|null|\d|.*\$[{(].*|\$\w+|[<\[{].*[>\]}]|"
    r"(?![\w+/]{40}$)(~|\.{0,2})/.*|[\w./-]+\.(json|ya?ml|txt|pem|key|toml|csv)",
    re.I,
)


def _with_underscores(name: str) -> str:
    return re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name)


def is_secret_name(name: str) -> bool:
    """Tell whether an environment variable or a setting is called like one that holds a secret."""
    name = _with_underscores(name)
    is_possible = _POSSIBLE_NAME.search(name) and (name.isupper() or name.endswith("token"))
    return bool(is_possible or _SURE_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def is_secret(name: str, value: str, is_variable: bool = False) -> bool:
    """Tell whether a value is a secret. Under a name like `--join-key`, it must also look random."""
    name = _with_underscores(name)
    if _NO_VALUE.fullmatch(value) or _HARMLESS_NAME.search(name):
        return False
    looks_random = re.search(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}", value, re.I)
    is_possible = _POSSIBLE_NAME.search(name) and (is_variable or looks_random)
    return bool(is_possible or _SURE_NAME.search(name))


def find_credential(text: str) -> re.Match[str] | None:
    """Find a credential of a well-known form, or a password in a URL. A placeholder is none."""
    found = (*_KNOWN_FORM.finditer(text), *_IN_URL.finditer(text))
    real = (one for one in found if not is_placeholder(one[1] if one.re is _IN_URL else one[0]))
    return next(real, None)


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.search(value))
