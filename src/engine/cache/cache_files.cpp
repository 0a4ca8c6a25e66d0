#include "engine/cache/cache_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/wire.h"
#include "cluster/digest.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::string_view kSignature = "yokekv\x01\x00"sv;
constexpr size_t kDigestDigits = 64, kHeaderBytes = kSignature.size() + kDigestDigits;

// What an interrupted write left under a temporary name counts too, and so gets removed.
bool is_ours(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kDigestDigits && name.substr(kDigestDigits).starts_with(".kv-");
}

}  // namespace

std::string hex_digest(std::initializer_list<std::string_view> pieces) { return to_hex(sha256(pieces)); }

CacheFiles::CacheFiles(fs::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  if (!error) lock_ = Descriptor(::open((folder_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (lock_.number() < 0) {
    fail("cannot keep a cache in {}: {}; name a folder that can be written", folder_.string(),
         error ? error.message() : system_error_text());
  }
  if (::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("another server keeps its cache in {}; give each a folder of its own", folder_.string());
  }
  thread_ = std::thread([this] { work(); });
}

CacheFiles::~CacheFiles() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

uint64_t CacheFiles::file_bytes(std::span<const std::string> parts) {
  uint64_t bytes = kHeaderBytes + sizeof(uint64_t);
  for (const std::string& part : parts) bytes += sizeof(uint64_t) + part.size();
  return bytes;
}

std::vector<CacheFiles::Listed> CacheFiles::list() const {
  std::multimap<fs::file_time_type, Listed> by_age;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    std::error_code error;
    Listed file{entry.path().filename(), entry.file_size(error)};
    if (!error && is_ours(file.name)) by_age.emplace(entry.last_write_time(error), std::move(file));
  }
  std::vector<Listed> files;
  for (auto& [time, file] : by_age) files.push_back(std::move(file));
  return files;
}

std::optional<CacheFiles::Parts> CacheFiles::read(const std::string& name) const {
  try {
    const InputFile file(folder_ / name);
    std::string bytes(file.size(), '\0');
    file.read(0, std::as_writable_bytes(std::span(bytes)));
    const std::string_view body = std::string_view(bytes).substr(std::min(kHeaderBytes, bytes.size()));
    if (!bytes.starts_with(std::string(kSignature) + hex_digest({name, body}))) return std::nullopt;
    Parts parts;
    wire::Reader reader(body);
    reader(parts);
    reader.expect_end();
    return parts;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void CacheFiles::write(const std::string& name, Parts parts) {
  const uint64_t bytes = file_bytes(parts);
  enqueue({name, bytes, [this, name, parts = std::move(parts)] {
             std::string body;
             wire::Writer{body}(parts);
             OutputFile file(folder_ / name);
             file.write(std::string(kSignature) + hex_digest({name, body}));
             file.write(body);
             file.commit();
           }});
}

void CacheFiles::touch(const std::string& name) {
  enqueue({name, 1, [this, name] { ::utimensat(AT_FDCWD, (folder_ / name).c_str(), nullptr, 0); }});
}

void CacheFiles::remove(const std::string& name) {
  enqueue({name, 1, [this, name] { ::unlink((folder_ / name).c_str()); }});
}

void CacheFiles::wait(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return unwritten_bytes_ == 0; });
}

uint64_t CacheFiles::unwritten_bytes() const {
  const std::scoped_lock lock(mutex_);
  return unwritten_bytes_;
}

std::vector<std::string> CacheFiles::take_failures() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(failures_, {});
}

void CacheFiles::enqueue(Change change) {
  {
    const std::scoped_lock lock(mutex_);
    unwritten_bytes_ += change.bytes;
    changes_.push_back(std::move(change));
  }
  changed_.notify_all();
}

void CacheFiles::work() {
  bool has_warned = false;
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return is_closing_ || !changes_.empty(); });
    if (changes_.empty()) return;
    const Change change = std::move(changes_.front());
    changes_.pop_front();
    lock.unlock();
    try {
      change.make();
      lock.lock();
    } catch (const std::exception& error) {
      if (!std::exchange(has_warned, true))
        log("warning: {}; what the cache folder lacks will be recomputed", error.what());
      lock.lock();
      failures_.push_back(change.name);
    }
    unwritten_bytes_ -= change.bytes;
    changed_.notify_all();
  }
}

}  // namespace yoke
