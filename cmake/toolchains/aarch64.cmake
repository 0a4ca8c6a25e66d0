# Cross-compiles for Arm Linux with .deps/portable, against the libraries of .deps/arm.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
cmake_path(SET deps NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.deps)
set(CMAKE_C_COMPILER ${deps}/portable/bin/clang)
set(CMAKE_CXX_COMPILER ${deps}/portable/bin/clang++)
set(CMAKE_C_COMPILER_TARGET aarch64-conda-linux-gnu)
set(CMAKE_CXX_COMPILER_TARGET aarch64-conda-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT -fuse-ld=lld)
set(CMAKE_CROSSCOMPILING_EMULATOR ${deps}/portable/bin/qemu-execve-aarch64
                                  -L ${deps}/portable/aarch64-conda-linux-gnu/sysroot)

# The headers of .deps/build serve any processor.
set(OPENSSL_SSL_LIBRARY ${deps}/arm/lib/libssl.so)
set(OPENSSL_CRYPTO_LIBRARY ${deps}/arm/lib/libcrypto.so)
set(YOKE_HWY_LIBRARY ${deps}/arm/lib/libhwy.so)
set(pcre2_pcre2-8_LIBRARY ${deps}/arm/lib/libpcre2-8.so)
