# The linux-aarch64 libraries that `make test-arm` links. The headers are those of environment.yml.
name: yoke-arm
channels:
  - conda-forge
dependencies:
  - libhwy=1.3.0 # Only asks the processor what it has. The kernels are all in the headers.
  - openssl=3.6.5
  - pcre2=10.47
