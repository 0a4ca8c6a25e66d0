"""Where the tests find the programs under test and the optional data."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("YOKE_BUILD_DIR", ROOT / "build"))
YOKE = BUILD / "yoke"
DRIVERS = BUILD / "tests"
# Real configs and templates, which their licences keep out of the project. Tests that need them skip without them.
SHARED_DATA = ROOT.parent / "shared" / "data"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
