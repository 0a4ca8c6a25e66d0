#include "base/lookahead.h"

namespace yoke {
namespace {

thread_local Lookahead unfetched;

}  // namespace

void look_ahead_to(const Lookahead& next) { unfetched = next; }

bool fetch_ahead() {
  constexpr size_t kLineBytes = 64, kPieceBytes = 1024;
  constexpr int kToSecondCache = 2;
  Lookahead& rest = unfetched;
  if (rest.bytes < kPieceBytes) return false;
  for (size_t offset = 0; offset < kPieceBytes; offset += kLineBytes) {
    for (size_t i = 0; i < rest.streams; ++i)
      __builtin_prefetch(rest.first + i * rest.stride + offset, 0, kToSecondCache);
  }
  rest.first += kPieceBytes, rest.bytes -= kPieceBytes;
  return true;
}

}  // namespace yoke
