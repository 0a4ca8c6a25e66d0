#include "base/file.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/platform.h"
#include "base/utf8.h"

namespace yoke {
namespace {

Descriptor open_for_reading(const std::filesystem::path& path, int flags = 0) {
  if (path.native().find('\0') != std::string::npos) fail("cannot open {:?}: its name has a zero byte", path.string());
  Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (descriptor.number() < 0) fail("cannot open {}: {}", path.string(), system_error_text());
  return descriptor;
}

// Differs for every writer, in this process or another.
std::filesystem::path temporary_path_beside(const std::filesystem::path& path) {
  static std::atomic<uint64_t> writers = 0;
  return fmt::format("{}.{}-{}.partial", path.string(), ::getpid(), writers++);
}

std::string utf8_from_utf16(std::string_view bytes, bool big_endian, std::string_view source) {
  if (bytes.size() % 2 != 0) fail("{} is UTF-16 text that ends in the middle of a character", source);
  const auto unit = [&](size_t offset) -> char32_t {
    if (offset >= bytes.size()) return 0;
    const auto first = static_cast<uint8_t>(bytes[offset]), second = static_cast<uint8_t>(bytes[offset + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t offset = 0; offset < bytes.size(); offset += 2) {
    char32_t code_point = unit(offset);
    if (code_point >> 10 == 0x36 && unit(offset + 2) >> 10 == 0x37) {
      offset += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit(offset) & 0x3FF));
    } else if (code_point >> 11 == 0x1B) {
      fail("{} is UTF-16 text with half a surrogate pair at offset {}", source, offset + 2);
    }
    append_utf8(text, code_point);
  }
  return text;
}

// In Latin script, every other byte of it is zero. It would pass for UTF-8.
bool seems_utf16(std::string_view bytes) {
  constexpr size_t kSampleBytes = 256;
  const std::string_view sample = bytes.substr(0, kSampleBytes);
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < sample.size(); ++i) zeros[i % 2] += sample[i] == '\0' ? 1 : 0;
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  return bytes.size() % 2 == 0 && more - fewer > 1 + sample.size() / 8;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

std::string system_error_text() { return std::generic_category().message(errno); }

// Opening a named pipe would otherwise wait for a writer.
InputFile::InputFile(const std::filesystem::path& path) : path_(path), descriptor_(open_for_reading(path, O_NONBLOCK)) {
  struct stat status{};
  if (::fstat(descriptor_.number(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail("{} is not a regular file", path.string());
  }
  size_ = status.st_size;
}

void InputFile::read(uint64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count =
        ::pread(descriptor_.number(), destination.data(), destination.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read {}: {}", path_.string(), system_error_text());
    if (count == 0) fail("{} ends before byte {}: it is truncated; download it again", path_.string(), offset);
    offset += count;
    destination = destination.subspan(count);
  }
}

OutputFile::OutputFile(const std::filesystem::path& path) : path_(path) {
  std::error_code error;
  if (const auto status = std::filesystem::status(path, error); exists(status) && !is_regular_file(status)) {
    descriptor_ = Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    if (auto target = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error); !error)
      path_ = std::move(target);
    temporary_path_ = temporary_path_beside(path_);
    descriptor_ = Descriptor(open_nameless_file(path_.parent_path()));
    is_nameless_ = descriptor_.number() >= 0;
    if (!is_nameless_)
      descriptor_ = Descriptor(::open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  }
  if (descriptor_.number() < 0) fail("cannot write {}: {}", path_.string(), system_error_text());
}

OutputFile::~OutputFile() {
  if (!temporary_path_.empty()) ::unlink(temporary_path_.c_str());
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::send(descriptor, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == ENOTSOCK) count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (!write_all(descriptor_.number(), {reinterpret_cast<const char*>(bytes.data()), bytes.size()})) {
    fail("cannot write {}: {}", path_.string(), system_error_text());
  }
}

void OutputFile::commit() {
  if (temporary_path_.empty()) return;
  if (::fsync(descriptor_.number()) != 0 ||
      (is_nameless_ && !give_file_a_name(descriptor_.number(), temporary_path_)) ||
      ::rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    fail("cannot write {}: {}", path_.string(), system_error_text());
  }
  temporary_path_.clear();
}

std::string read_file(const std::filesystem::path& path) {
  return read_to_end(open_for_reading(path).number(), path.string());
}

std::string read_to_end(int descriptor, std::string_view source) {
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (true) {
    const ssize_t count = ::read(descriptor, buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count > 0) bytes.append(buffer.data(), count);
    if (count < 0 && errno != EINTR) fail("cannot read {}: {}", source, system_error_text());
  }
}

std::string decode_text(std::string bytes, std::string_view source) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    fail("{} is UTF-32 text; save it as UTF-8", source);
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    return utf8_from_utf16(std::string_view(bytes).substr(2), bytes[0] == '\xFE', source);
  }
  if (seems_utf16(bytes)) fail("{} seems to be UTF-16 text without a byte-order mark; save it as UTF-8", source);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  require_utf8(bytes, source);
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path) { return decode_text(read_file(path), path.string()); }

}  // namespace yoke
