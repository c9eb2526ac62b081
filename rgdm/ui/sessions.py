"""What the server keeps in memory between a visitor's requests."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from rgdm.registry import Registry
from rgdm.ui.scheduler import Scheduler


class SessionStore:
    """Values by namespace and visitor, each of which expires unless it is accessed."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], tuple[Any, float]] = {}
        self._lock = threading.Lock()

    def get_or_create[Value](
        self, namespace: str, visitor_id: str, create_value: Callable[[], Value]
    ) -> Value:
        key = namespace, visitor_id
        with self._lock:
            value = self._entries[key][0] if key in self._entries else create_value()
            self._entries[key] = value, time.time()
        return cast("Value", value)

    def delete_expired(self, cutoff_time: float) -> None:
        """Delete the values last accessed before `cutoff_time`, in seconds since the epoch."""
        with self._lock:
            self._entries = {
                key: (value, access_time)
                for key, (value, access_time) in self._entries.items()
                if access_time >= cutoff_time
            }


@dataclass(frozen=True)
class AppContext:
    """The services that all tabs and endpoints of one server share."""

    registry: Registry
    scheduler: Scheduler = field(default_factory=Scheduler)
    sessions: SessionStore = field(default_factory=SessionStore)
