#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace yoke {

// Owns an open file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_ = -1;
};

// The text of the current errno.
std::string system_error_text();

// A file read at offsets, from any thread. It is not mapped, so one that shrinks gives an error and not a signal.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  void read(uint64_t offset, std::span<std::byte> destination) const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// A file that appears under its name only on commit(), so that an interrupted write leaves nothing there. A link is
// followed, and a pipe or a device is written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_path_;  // Empty for a pipe or a device, and once committed.
  bool is_nameless_ = false;
  Descriptor descriptor_;
};

// To a file, pipe or socket. False on an error, which errno names.
bool write_all(int descriptor, std::string_view bytes);

// The bytes of a file, pipe or device.
std::string read_file(const std::filesystem::path& path);
std::string read_to_end(int descriptor, std::string_view source);

// UTF-8 from the bytes of a text file: drops a byte-order mark, converts UTF-16 and refuses other encodings.
std::string decode_text(std::string bytes, std::string_view source);
std::string read_text_file(const std::filesystem::path& path);

}  // namespace yoke
