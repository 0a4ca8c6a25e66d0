# Clang and libc++ from .deps/portable, which is as near as Linux comes to a Mac's compiler.
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.deps/portable)
set(CMAKE_C_COMPILER ${tools}/bin/clang)
set(CMAKE_CXX_COMPILER ${tools}/bin/clang++)
set(CMAKE_CXX_FLAGS_INIT -stdlib=libc++)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld -lc++abi")
set(CMAKE_BUILD_RPATH ${tools}/lib)
list(APPEND CMAKE_PREFIX_PATH ${tools}/../xgrammar-libcxx)
