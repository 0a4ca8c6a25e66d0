# The oracles and the test runner. Python packages are listed in tests/requirements.txt.
name: yoke-test
channels:
  - conda-forge
dependencies:
  - pip
  - python=3.12
  - pytorch-cpu=2.14.1
