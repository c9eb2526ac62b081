"""One browser tab's gallery. It is kept in memory only, under a token that survives a reload."""

import secrets
import threading
from dataclasses import dataclass, field

from rgdm.pipelines.recognition import Recognizer
from rgdm.preprocessing.errors import InputError
from rgdm.recognition.gallery import Gallery
from rgdm.registry import Registry

EXAMPLES_VERSION = "examples"
LOST_VERSION = "lost"
LOST_MESSAGE = (
    "Your gallery is gone: the server was restarted, or the gallery was not used for an hour. "
    "The examples are back in its place."
)


@dataclass
class GallerySession:
    """A gallery and its undo history.

    Attributes:
        version: changes with the gallery, so that a page can tell that its list is out of date.
        has_examples: whether the people are examples, which the first enrollment replaces.
    """

    gallery: Gallery
    version: str = EXAMPLES_VERSION
    has_examples: bool = True
    _removals: list[tuple[str, Gallery]] = field(default_factory=list)  # name, previous gallery
    _recognizer: Recognizer | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def last_removed_name(self) -> str | None:
        return self._removals[-1][0] if self._removals else None

    def add_gallery(self, addition: Gallery) -> int:
        """Merge `addition` into the gallery, and return how many of its images were new."""
        with self._lock:
            previous = Gallery() if self.has_examples else self.gallery
            self._set_gallery(previous.merge(addition))
            self.has_examples = False
            self._removals.clear()
            return self.gallery.image_count - previous.image_count

    def remove_person(self, name: str | None) -> None:
        with self._lock:
            if name is None or name not in self.gallery.people:
                raise InputError("Choose a person to remove first.")
            self._removals.append((name, self.gallery))
            self._set_gallery(self.gallery.remove_person(name))

    def undo_removal(self) -> str:
        """Restore the last removed person, and return their name."""
        with self._lock:
            if not self._removals:
                raise InputError("There is no removal to undo.")
            name, gallery = self._removals.pop()
            self._set_gallery(gallery)
            return name

    def get_recognizer(self, registry: Registry, remove_glasses_first: bool) -> Recognizer:
        """Return a recognizer of the current gallery, with the methods that it has fitted."""
        with self._lock:
            if (
                not self._recognizer
                or self._recognizer.remove_glasses_first != remove_glasses_first
            ):
                self._recognizer = Recognizer(
                    self.gallery, remove_glasses_first=remove_glasses_first, registry=registry
                )
            return self._recognizer

    def _set_gallery(self, gallery: Gallery) -> None:
        self.gallery, self.version, self._recognizer = gallery, secrets.token_hex(8), None
