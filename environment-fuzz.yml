# The compiler of the instrumented build, with libFuzzer, the sanitizers and a symbolizer.
name: yoke-fuzz
channels:
  - conda-forge
dependencies:
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  - lld=22.1.0
  - llvm-tools=22.1.0
