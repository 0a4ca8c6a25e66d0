# Formatters and linters.
name: yoke-lint
channels:
  - conda-forge
dependencies:
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy
  - ruff
