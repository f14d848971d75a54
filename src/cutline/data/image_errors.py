"""What to tell a user about an image that a decoder gave up on."""

_NO_MEMORY = "not enough memory to decode it"


def failure_reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return _NO_MEMORY
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    detail = " ".join(str(error).split())
    # libheif, libavif and libwebp tell these causes from damage by their words alone.
    if limit := detail.partition("Security limit exceeded: ")[2]:
        return f"over a limit of the HEIC decoder ({limit.rstrip('.')}): convert it to JPEG"
    if "Memory allocation error" in detail or "Out of memory" in detail:
        return _NO_MEMORY
    if detail.endswith(("could not create decoder object", "Decoding of color planes failed")):
        return f"damaged image data, or {_NO_MEMORY}"
    explains_itself = isinstance(error, ValueError) and not detail.startswith("Invalid input")
    return detail if explains_itself else f"damaged image data ({detail or type(error).__name__})"
