"""JSON files of pseudo-labels by `FaceRecord.key`, which several processes may update."""

import json
import os
from pathlib import Path
from typing import Any


def read_label_cache(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def update_label_cache(path: Path, labels: dict[str, Any]) -> None:
    """Add `labels` to the file at `path` by an atomic replacement."""
    if not labels:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}")
    temporary_path.write_text(json.dumps(read_label_cache(path) | labels), encoding="utf-8")
    temporary_path.replace(path)
