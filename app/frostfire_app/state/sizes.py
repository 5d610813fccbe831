"""Byte counts as the user reads them."""


def format_size(count: float) -> str:
    for unit, size, decimals in (("GiB", 2**30, 1), ("MiB", 2**20, 0), ("KiB", 2**10, 0)):
        if count >= size:
            return f"{count / size:.{decimals}f} {unit}"
    return f"{count:.0f} bytes"
