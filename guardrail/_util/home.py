"""Where a user's log and trained models live."""

import os
from pathlib import Path

from platformdirs import user_data_path

LOG_FILE = "log.sqlite"
MODELS_FOLDER = "models"
HOOK_FOLDER = "hook"
UNWRITTEN_FOLDER = "unwritten"  # rows that wait for the log to come back
COPIES_FOLDER = "copies"
USER_POLICY = "policy.yaml"
OWN_FILES = (
    LOG_FILE,
    f"{LOG_FILE}-wal",
    f"{LOG_FILE}-shm",
    MODELS_FOLDER,
    HOOK_FOLDER,
    UNWRITTEN_FOLDER,
    COPIES_FOLDER,
    USER_POLICY,
)


def guardrail_home() -> Path:
    folder = os.environ.get("GUARDRAIL_HOME") or user_data_path("guardrail", appauthor=False)
    return Path(folder).expanduser().absolute()
