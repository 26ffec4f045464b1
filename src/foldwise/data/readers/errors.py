"""Why an image cannot be used."""

from foldwise.core.errors import InputError


class UnreadableImage(InputError):
    """One image is missing or cannot be decoded. The others may be fine."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy or "Replace the file, or set task.on_missing=skip.")


def check_pixels(width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise UnreadableImage(f"{width:,} x {height:,} pixels is over task.images.max_pixels ({limit:,})")
