#pragma once

#include "base/file.h"
#include "cli/benchmark/trials.h"

namespace yoke::cli::benchmark {

// The ranks' timelines in the Trace Event Format, which Perfetto reads. Each rank of each run is a process, and every
// run starts at time 0.
class TraceFile {
 public:
  explicit TraceFile(const std::filesystem::path& path);

  void add(const Result& result, const Trial& trial);
  void commit();

 private:
  void write_event(std::string_view event);

  OutputFile file_;
  std::string unwritten_;
  size_t processes_ = 0, events_ = 0;
};

}  // namespace yoke::cli::benchmark
