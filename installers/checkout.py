"""Importing this lets a script import the checkout's packages before anything is installed."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = (ROOT / "app/frostfire_app", ROOT / "engine/frostfire_engine", ROOT / "resources/frostfire_resources")

sys.path[1:1] = [str(package.parent) for package in PACKAGES if str(package.parent) not in sys.path]
