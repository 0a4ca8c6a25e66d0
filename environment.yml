# Build tools and libraries. The compiler comes from the system.
name: yoke
channels:
  - conda-forge
dependencies:
  - ccache=4.14
  - cli11=2.7.2
  - cmake=4.4.4
  - cpp-httplib=0.43.2
  - fmt=12.2.0
  - gtest=1.18.0
  - libedit=3.1.20260512
  - libhwy=1.4.0
  - libutf8proc=2.11.3
  - ninja=1.13.2
  - nlohmann_json=3.12.0
  - openssl=3.6.5
  - pcre2=10.47
  - ucx=1.22.0 # [linux]
