import atexit
import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Tiny models gain nothing from threads, and the suite runs one process a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_ASSETS_CACHE"] = tempfile.mkdtemp()  # where graphs are cached
atexit.register(shutil.rmtree, os.environ["HF_ASSETS_CACHE"], ignore_errors=True)


@pytest.fixture(autouse=True)
def quick_collection():
    """Each run collects garbage, and walking all the imported libraries would take most of its time."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def assets():
    """The folder with `checkpoints/` (true configs and tokenizers) and `data/` (CodeXGLUE rows)."""
    folder = os.environ.get("PEFT_STRUCT_TEST_ASSETS")
    if not folder:
        pytest.skip("needs PEFT_STRUCT_TEST_ASSETS, a folder with checkpoints/ and data/")
    return Path(folder).resolve()
