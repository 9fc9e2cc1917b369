"""The variables that a command starts with. None comes from this machine unless it is named here."""

import configparser
import os
import re
import ssl
import sys
from contextlib import suppress
from pathlib import Path

from evaltide.adapters.runtimes.base import Execution

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_PIP_OPTIONS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout", "default-timeout", "retries")
_TRUST = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_LOCAL_AUTHORITIES = (Path("/usr/local/share/ca-certificates"), Path("/etc/pki/ca-trust/source/anchors"))
_LOGIN = re.compile(r"(?:(?<=://)|(?<!\S))[^\s/]*@")


def environment(execution: Execution, base: dict[str, str]) -> dict[str, str]:
    """The execution's variables, over evaltide's defaults, over the image's."""
    env = base | {"PYTHONUNBUFFERED": "1"}
    if execution.lease:
        env |= dict.fromkeys(_THREADS, str(len(execution.lease.cores)))
    env |= execution.env
    for name, front in (("PATH", execution.path), ("PYTHONPATH", execution.pythonpath)):
        if front:
            env[name] = ":".join(filter(None, (*front, env.get(name))))
    return env


def network_settings(certificates_at: str | None) -> dict[str, str]:
    """How this machine reaches the package index, without its passwords."""
    options = _pip_options()
    settings = {name: os.environ[name] for name in _PROXIES if name in os.environ}
    settings |= {_pip_variable(name): " ".join(options[name].split()) for name in _PIP_OPTIONS if name in options}
    settings = {name: _LOGIN.sub("", value) for name, value in settings.items()}
    return settings | (dict.fromkeys(_TRUST, certificates_at) if certificates_at else {})


def certificates() -> Path | None:
    """This machine's bundle of authorities, where it may differ from an image's own."""
    candidates = [_pip_options().get("cert"), *(os.environ.get(name) for name in _TRUST)]
    if any(next(folder.glob("*"), None) for folder in _LOCAL_AUTHORITIES):
        candidates.append(ssl.get_default_verify_paths().cafile)
    return next(
        (Path(path).resolve() for path in candidates if path and os.access(path, os.R_OK) and Path(path).is_file()),
        None,
    )


def _pip_variable(option: str) -> str:
    return "PIP_" + option.upper().replace("-", "_")


def _pip_options() -> dict[str, str]:
    home = Path("~").expanduser()
    user = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    files = [Path("/etc/xdg/pip"), Path("/etc"), home / ".pip", user / "pip", Path(sys.prefix)]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser(strict=False)
    if chosen != os.devnull:
        with suppress(configparser.Error, UnicodeError):
            parser.read([*(folder / "pip.conf" for folder in files), chosen], encoding="utf-8-sig")
    sections = [parser[name] for name in ("global", "install") if name in parser]
    options = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    names = (*_PIP_OPTIONS, "cert")
    return options | {name: value for name in names if (value := os.environ.get(_pip_variable(name)))}
