# The oracles and the test runner. Python packages are listed in tests/requirements.txt.
name: yoke-test
channels:
  - conda-forge
dependencies:
  - openmpi=5.0.11 # Starts ranks in the tests, and is the peer in the benchmark of the links.
  - pip=26.2.1
  - python=3.13.16
  - pytorch-cpu=2.14.1
