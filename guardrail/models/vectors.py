"""The vectors of a long list of answers, such as a large catalogue of tools, kept on disk for the next process."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np

from guardrail._util import system
from guardrail._util.home import MODELS_FOLDER, guardrail_home
from guardrail.questions import Array

FILE = "vectors.sqlite"
_MOST_KEPT = 20_000  # about 80 MB
_THREADS = 4


def vectors_of(texts: Sequence[str], model: str, encode: Callable[[str], Array]) -> list[Array]:
    """Encodes only the texts that are not on disk. The file holds no text, and a fault in it only costs time."""
    keys = [hashlib.sha256(f"{model} {text}".encode(errors="replace")).digest() for text in texts]
    known: dict[bytes, Array] = {}
    with suppress(OSError, sqlite3.Error), closing(_connect()) as database:
        for key in keys:
            if row := database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone():
                known[key] = np.frombuffer(row[0], np.float32)
    if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
            known.update(zip(new, pool.map(encode, new.values()), strict=True))
        with suppress(OSError, sqlite3.Error), closing(_connect()) as database, database:
            database.executemany("REPLACE INTO vectors VALUES (?, ?)", [(key, known[key].tobytes()) for key in new])
            database.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_KEPT])
    return [known[key] for key in keys]


def _connect() -> sqlite3.Connection:
    folder = guardrail_home() / MODELS_FOLDER
    system.make_private_folder(folder.parent)
    system.make_private_folder(folder)
    database = sqlite3.connect(folder / FILE, timeout=1)
    database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
    return database
