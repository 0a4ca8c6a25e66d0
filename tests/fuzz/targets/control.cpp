// A message between the machines of a cluster, after a byte that says which decoder gets it.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/wire.h"
#include "cluster/calibration_protocol.h"
#include "cluster/messages.h"
#include "cluster/network/node_protocol.h"
#include "cluster/shipping/protocol.h"
#include "comm/address.h"
#include "fuzz/target.h"
#include "oracle/tiny_models.h"
#include "program/sampler.h"

namespace yoke::fuzz {
namespace {

enum Decoder : char { kHead, kRank, kNodeRequest, kNodeReply, kShippingHead, kShippingRank, kAddress, kDecoders };

constexpr size_t kVocabulary = 50, kMostBytes = 1 << 16;
constexpr StepLimits kLimits{
    .tokens = 16, .output_rows = 8, .sequences = 4, .context = 256, .pages = {8, 4}, .guesses = 3};

// Any other message is only passed on or shown.
void use(const auto& /*message*/) {}

void use(const Calibrate& order) {
  accepts([&] { wire::decode<calibration::Request>(calibration::kProtocolVersion, order.request); });
}
void use(const Calibrated& answer) {
  accepts([&] { wire::decode<calibration::Findings>(calibration::kProtocolVersion, answer.findings); });
}

void use(const Load& load) {
  static const RandomModel kModel(tiny_configs()[5]);  // The target config has the configs.
  const Program program = kModel.program(load.share);
  for (const WeightSlice& slice : program.matrices) {
    for (const Range& rows : slice.rows) check(rows.end <= slice.spec.rows(), "a slice has only rows of its weight");
    check(slice.columns.end <= slice.spec.columns(), "a slice has only columns of its weight");
  }
}

void use(const Step& step) {
  static Group alone{GroupOptions{}};
  kLimits.check(step);
  size_t rows = 0;
  for (const SequenceStep& sequence : step.sequences) rows += sequence.output_rows();
  std::vector<float> logits(rows * kVocabulary);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = std::sin(static_cast<float>(i));
  StepResult result;
  Sampler(alone, Share(), {0, kVocabulary}, kLimits).run(step, logits, result);
  for (const TokenId token : result.samples) {
    check(token == kNoToken || static_cast<size_t>(token) < kVocabulary, "a sample is in the vocabulary");
  }
}

// Unpacks the end of each piece from a payload of the size that the rank would accept.
void use(const shipping::Catalog& catalog) {
  for (const shipping::Piece& piece : catalog.pieces) {
    if (catalog.bytes_of(piece) > kMostBytes) continue;
    const std::string payload(catalog.bytes_of(piece) + sizeof(float), '1');
    check(shipping::has_payload_size(payload, catalog, piece), "one row scale may serve all rows");
    MatrixBlock block(catalog.format_of(piece), 1, piece.columns.size());
    const size_t row = piece.rows.end - 1;
    shipping::copy_from_payload(payload, piece, {row, row + 1}, row, piece.columns.begin, block);
    block.largest_magnitude();
  }
}

// Maps and flags have several spellings, so it is the second encoding that must come back unchanged.
template <class Message>
void receive(std::string_view bytes, Message (*decode)(std::string_view)) {
  const Message message = decode(bytes);
  const std::string again = encode(message);
  check(accepts([&] { check(encode(decode(again)) == again, "a message survives"); }), "what is encoded is decoded");
  std::visit([](const auto& each) { use(each); }, message);
}

// One of each kind, with every field at its default.
template <class... Kinds>
void add_defaults(Decoder decoder, const std::variant<Kinds...>& /*type*/, std::vector<std::string>& all) {
  (all.push_back(char{decoder} + encode(std::variant<Kinds...>(Kinds()))), ...);
}

}  // namespace

void exercise(std::string_view input) {
  if (input.empty()) return;
  const std::string_view bytes = input.substr(1);
  switch (static_cast<uint8_t>(input[0]) % kDecoders) {
    case kHead:
      return receive(bytes, decode_head_message);
    case kRank:
      return receive(bytes, decode_rank_message);
    case kNodeRequest:
      return receive(bytes, decode_node_request);
    case kNodeReply:
      return receive(bytes, decode_node_reply);
    case kShippingHead:
      return receive(bytes, shipping::decode_from_head);
    case kShippingRank:
      return receive(bytes, shipping::decode_from_rank);
    default:
      const std::string text = format_address(from_bytes<Address>(bytes));
      check(format_address(parse_address(text, 0)) == text, "an address survives");
      accepts([&] { parse_address(bytes, 0); });
  }
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  add_defaults(kHead, HeadMessage(), all);
  add_defaults(kRank, RankMessage(), all);
  add_defaults(kNodeRequest, NodeRequest(), all);
  add_defaults(kNodeReply, NodeReply(), all);
  add_defaults(kShippingHead, shipping::FromHead(), all);
  add_defaults(kShippingRank, shipping::FromRank(), all);

  const Share share{.rank = 2, .layers = {1, 3}, .team = {1, 3}, .proportions = {3, 1}, .previous_team = {0, 1}};
  const Sampling sampling{.logit_bias = {{3, -1}},
                          .repetition_penalty = 1.1F,
                          .temperature = 0.7F,
                          .top_k = 5,
                          .top_p = 0.9F,
                          .min_p = 0.1F};
  const Step step{
      {AssignPages{.pages = {1, 2}}, CopyBlock{.to = 1}, ExportBlock(), ImportBlock{.parts = {"kv"}}, FreeSequence()},
      {{.tokens = {1, 2}, .output = Output::logits},
       {1, 9, {kPreviousSample}, Output::sample, sampling, {{{4, 5}, 1, {0xFFFF}}}, true, 2},
       {.sequence = 2, .tokens = {1, 2, 3}, .output = Output::checks, .guesses = 2, .wanted_drafts = 1}},
      {{2, 1}}};
  all.push_back(char{kHead} + encode(HeadMessage(Load{.share = share, .device = "cpu"})));
  all.push_back(char{kHead} + encode(HeadMessage(step)));
  const calibration::Request request{.device = "cpu", .probes = {{}}};
  const calibration::Findings findings{.timings = {{{}}}, .links = {{}}};
  all.push_back(char{kHead} + encode(HeadMessage(Calibrate{wire::encode(calibration::kProtocolVersion, request)})));
  all.push_back(char{kRank} + encode(RankMessage(Calibrated{wire::encode(calibration::kProtocolVersion, findings)})));
  all.push_back(char{kRank} + encode(RankMessage(StepResult{{1}, {0.5F}, {{-1, {{2, -3}}}}, {"kv"}})));
  all.push_back(char{kNodeReply} + encode(NodeReply(Neighbours{{{"id", {"192.0.2.1"}}}})));
  for (const WeightFormat format : {kBf16, kBlockFp8, kNvfp4, affine_format(3)}) {
    const shipping::Catalog catalog{.shapes = {{"w", {4, 256}}},
                                    .prefixes = {{"w", true}},
                                    .weights = {{{"w", {4, 256}}, format}},
                                    .pieces = {{.rows = {1, 3}, .columns = {128, 256}}}};
    all.push_back(char{kShippingHead} + shipping::encode(catalog));
  }
  all.push_back(char{kAddress} + to_bytes(Address{.size = 2, .host = "host", .ports = {Port()}, .worker = "worker"}));
  return all;
}

std::vector<std::string> dictionary() {
  return {to_bytes(std::nan("")), to_bytes(std::nanf("")), to_bytes(HUGE_VAL),  to_bytes(HUGE_VALF), to_bytes(-1.0),
          to_bytes(-1.0F),        to_bytes(1e-320),        to_bytes(size_t{0}), to_bytes(size_t{1})};
}

}  // namespace yoke::fuzz
