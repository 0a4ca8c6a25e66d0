"""The tests of `yoke serve` with a real engine, again on --device mlx."""

import pytest
import serving
from mlx_device import needs_mlx
from test_server_engine import *  # noqa: F403

pytestmark = needs_mlx


@pytest.fixture(scope="module", autouse=True)
def on_mlx():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serving, "DEVICE_FLAGS", ["--device", "mlx"])
        yield
