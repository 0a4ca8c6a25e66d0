#pragma once

#include <dlfcn.h>

#include <string>

namespace yoke::cuda {

// A library that the machine may lack. It stays loaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {}

  // Whether it, and every function asked for so far, was found.
  bool is_whole() const { return handle_ != nullptr && !lacks_function_; }

  template <class Function>
  Function* find(const char* name) {
    void* address = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    lacks_function_ |= address == nullptr;
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
  bool lacks_function_ = false;
};

// Finds a function that a header declares, in the SharedLibrary called `library`.
#define YOKE_FIND(function) library.find<decltype(function)>(#function)

}  // namespace yoke::cuda
