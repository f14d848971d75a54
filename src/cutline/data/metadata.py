"""Pillow's process-wide settings for image metadata. A program that only imports cutline keeps its own."""

import warnings

_tolerant = False


def tolerate_metadata() -> None:
    """For the start of a process that is cutline's own. Pillow is not imported, since `score` rarely needs it."""
    global _tolerant
    _tolerant = True
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Pillow's remarks on broken metadata name no file.


def allow_png_text() -> None:
    """Editors leave megabytes of XMP in a PNG, which Pillow would refuse."""
    if _tolerant:
        from PIL import PngImagePlugin

        PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
