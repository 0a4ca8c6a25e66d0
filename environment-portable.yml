# The tools of `make test-portable` and `make test-arm`. Clang and libc++ are as old as Xcode 16's.
name: yoke-portable
channels:
  - conda-forge
dependencies:
  - clangxx=18.1.8
  - gxx_impl_linux-aarch64=14.3.0
  - libcxx-devel=18.1.8
  - libcxx=18.1.8
  - lld=18.1.8
  - qemu-execve-aarch64=10.2.2
  - sysroot_linux-aarch64=2.28
  - zig=0.15.2 # Holds the headers of macOS's C library.
