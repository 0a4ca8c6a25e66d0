# Clang and libc++ from .deps/portable, which is as near as Linux comes to a Mac's compiler.
cmake_path(SET deps NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.deps)
set(tools ${deps}/portable)
set(CMAKE_C_COMPILER ${tools}/bin/clang)
set(CMAKE_CXX_COMPILER ${tools}/bin/clang++)
set(CMAKE_CXX_FLAGS_INIT -stdlib=libc++)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld -L\"${tools}/lib\" -lc++abi")
set(CMAKE_BUILD_RPATH ${tools}/lib)
set(xgrammar_xgrammar_LIBRARY ${deps}/xgrammar-libcxx/lib/libxgrammar.a)
