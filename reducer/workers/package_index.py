"""Has uv use the package index that the user set up for pip. It reads its own settings anyway."""

import ast
import os
import re
import subprocess
import sys

from reducer.errors import InputError

_VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX",),
    "extra-index-url": ("UV_EXTRA_INDEX_URL",),
    "find-links": ("UV_FIND_LINKS",),
    "trusted-host": ("UV_INSECURE_HOST",),
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("HTTPS_PROXY", "HTTP_PROXY"),
}
"""Variables and not flags, since an address may hold a password, which `ps` would show."""
_OF_THE_USERS_PROJECT = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_REQUIRE_HASHES")


def uv_settings() -> tuple[list[str], dict[str, str]]:
    """Flags for `uv pip install`, and uv's environment. uv's own variables come before pip's."""
    pip = _pip_settings()
    env = {name: value for name, value in os.environ.items() if name not in _OF_THE_USERS_PROJECT}
    if env.get("UV_INDEX_URL") or env.get("UV_DEFAULT_INDEX"):
        pip.pop("index-url", None)
        pip.pop("no-index", None)
    for key in pip.keys() & _VARIABLES.keys():
        words = [pip[key]] if key.endswith("cert") else pip[key].split()
        words = [os.path.abspath(word) if os.path.exists(word) else word for word in words]
        for variable in _VARIABLES[key]:
            env.setdefault(variable, ("," if key == "find-links" else " ").join(words))
    if "extra-index-url" in pip:  # pip looks in every index, and uv in the first with the name
        env.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    if pip.get("keyring-provider", "disabled") != "disabled":
        env.setdefault("UV_KEYRING_PROVIDER", "subprocess")
    no_index = pip.get("no-index", "").lower() in ("1", "y", "yes", "t", "true", "on")
    return ["--no-index"] * no_index, env


def _pip_settings() -> dict[str, str]:
    """As `pip install` would have them, from its files and its variables."""
    env = {**os.environ, "PIP_QUIET": "0"}  # a quiet pip lists nothing
    argv = [sys.executable, "-P", "-m", "pip", "config", "list"]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    if done.returncode:  # going on would ask an index that the user may have ruled out
        raise InputError(f"pip's configuration cannot be read: {done.stdout}{done.stderr}".strip())
    listed = dict(re.findall(r"^(\S+?)=(['\"].*)$", done.stdout, re.MULTILINE))
    settings = {
        key.removeprefix(section): str(ast.literal_eval(value))
        for section in ("global.", "install.", ":env:.")
        for key, value in listed.items()
        if key.startswith(section)
    }
    return {key: value for key, value in settings.items() if value}
