#include "cluster/accountant.h"

#include "base/platform.h"

namespace yoke {

struct Accountant::State {
  const Backend& backend;
  Group& group;
};

Accountant::Accountant(const Load& /*load*/, const Backend& backend, Group& group)
    : state_(std::make_unique<State>(backend, group)) {}
Accountant::~Accountant() = default;

void Accountant::begin_step(const Step& /*step*/) {}
void Accountant::end_step() {}

Report Accountant::report(const AskReport& /*request*/) {
  const auto& [backend, group] = *state_;
  return {backend.description(), group.transport_name(), peak_resident_bytes(), group.bytes_sent(),
          backend.expert_bytes_sent()};
}

}  // namespace yoke
