"""A visitor's latest results in the removal tab, which differ only in their seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rgdm.preprocessing.errors import InputError
from rgdm.ui.drafts import Draft, Stroke
from rgdm.ui.figures import render_image
from rgdm.ui.removal_job import RemovalRequest

MAX_VARIATION_COUNT = 8


@dataclass(frozen=True)
class Variation:
    """One seed's result. Each pair of previews is before and after."""

    draft: Draft
    message: str
    face_paths: tuple[Path, Path]
    photo_paths: tuple[Path, Path]
    editor_html: str
    shown_strokes: list[Stroke] = field(default_factory=list)  # those that the previews include


@dataclass
class VariationCache:
    settings: RemovalRequest | None = None
    variations: dict[int, Variation] = field(default_factory=dict)

    def select(self, request: RemovalRequest) -> dict[int, Variation]:
        """Return the variations of `request` by seed, after discarding any others."""
        settings = replace(request, options=replace(request.options, seed=0))
        if settings != self.settings:
            self.settings, self.variations = settings, {}
        for index, (seed, variation) in enumerate(reversed(list(self.variations.items()))):
            is_surplus = index >= MAX_VARIATION_COUNT and seed != request.options.seed
            if is_surplus or variation.draft.is_expired:
                self.variations.pop(seed, None)
        return self.variations

    def get_draft(self, draft_id: str | None) -> Draft:
        for variation in list(self.variations.values()):
            if variation.draft.id == draft_id:
                return variation.draft
        raise InputError("The result is no longer on the server. Upload the photo again.")


def render_variations(variations: Mapping[int, Variation], selected_seed: int) -> str:
    if len(variations) < 2:
        return ""
    buttons = "".join(
        f'<button data-seed="{seed}" aria-pressed="{str(seed == selected_seed).lower()}">'
        f"{render_image(variation.face_paths[1], '')}Seed {seed}</button>"
        for seed, variation in variations.items()
    )
    return f'<div class="variations">{buttons}</div>'
