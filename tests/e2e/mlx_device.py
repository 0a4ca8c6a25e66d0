"""Parameters that run a test on --device mlx too, where the build has it."""

import functools

import pytest

from cli import output_of


@functools.cache
def has_mlx():
    return "mlx (" in output_of("--version")


needs_mlx = pytest.mark.skipif(not has_mlx(), reason="this build has no MLX")


def require_mlx():
    if not has_mlx():
        pytest.skip("this build has no MLX")


def on_mlx(*layouts):
    return [pytest.param(f"--device mlx {layout}", marks=needs_mlx) for layout in layouts]


every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("mlx", marks=needs_mlx)])
