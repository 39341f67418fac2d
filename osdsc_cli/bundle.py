"""Files that ship with the command."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """A top-level folder of the project: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "bundled" / folder if (package / "bundled").is_dir() else package.parent / folder
