"""Row ranges that bound the size of temporary arrays."""


def split_rows(shape: tuple[int, ...], pixel_count: int, row_multiple: int = 1) -> list[slice]:
    """Partition the rows of `shape` into strips of about `pixel_count` pixels.

    Each strip starts at a multiple of `row_multiple`.
    """
    height, width = shape[:2]
    row_count = row_multiple * max(1, pixel_count // (width * row_multiple))
    return [slice(top, min(top + row_count, height)) for top in range(0, height, row_count)]
