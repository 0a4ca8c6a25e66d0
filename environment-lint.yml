# Formatters and linters.
name: yoke-lint
channels:
  - conda-forge
dependencies:
  - clang-22=22.1.0 # Holds the compiler's own headers, which clang-tidy needs.
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=2.3.0
  - python=3.11.17
  - ruff=0.16.9
