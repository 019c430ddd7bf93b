"""Resolving the MLflow tracking URI, and redacting credentials from messages."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from tracking.mlflow_export.database import DATABASE_FILE, parse_database_uri
from tracking.output.formatting import escape_control_characters

# Without these, MLflow sends telemetry and downloads a catalog of language models.
OFFLINE_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

_USER_IN_URI = re.compile(r"(?<=://)\S*@")
_QUERY_IN_URI = re.compile(r"\?[\w.-]+=\S*")
_SECRET_NAME = re.compile("PASSWORD|TOKEN|SECRET|_KEY|CONNECTION_STRING")


def get_tracking_uri(output_directory: Path) -> str | None:
    """Return the tracking URI that replaces the embedded store of `output_directory`, if there is one."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    return uri if uri and parse_database_uri(uri) != output_directory / DATABASE_FILE else None


def get_output_directory(sweep_directory: Path) -> Path:
    """Return the directory with the sweep and the embedded store. `sweep_directory` may be a symlink."""
    return Path(os.path.normpath(sweep_directory.absolute())).parent.resolve()


def format_command(subcommand: str, directory: Path) -> str:
    with suppress(ValueError, OSError):
        directory = directory.relative_to(Path.cwd())
    return f"lcrc {subcommand} {shlex.quote(escape_control_characters(str(directory)))}"


def redact_credentials(text: str) -> str:
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    if user := _USER_IN_URI.search(os.environ.get("MLFLOW_TRACKING_URI", "")):
        password = user[0].removesuffix("@").partition(":")[2]
        secrets += [password, unquote(password)]
    text = _QUERY_IN_URI.sub("", _USER_IN_URI.sub("", text))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > 5:  # shorter values are mostly flags, such as "false"
            text = text.replace(secret, "***")
    return text
