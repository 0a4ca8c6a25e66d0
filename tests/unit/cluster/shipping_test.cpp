#include "cluster/shipping/shipping.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>

#include "base/environment.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/quantize.h"
#include "cluster/shipping/protocol.h"
#include "oracle/failure.h"
#include "plan/plan.h"
#include "program/cost.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;

// Its MLP matrices take several pieces each, and its embedding serves twice.
constexpr const char* kDense = R"({"model_type": "qwen3", "vocab_size": 1000, "num_hidden_layers": 2,
    "hidden_size": 512, "intermediate_size": 5120, "num_attention_heads": 4, "num_key_value_heads": 2,
    "tie_word_embeddings": true, "max_position_embeddings": 128})";
constexpr const char* kHybridExperts = R"({"model_type": "qwen3_5_moe_text", "vocab_size": 107, "num_hidden_layers": 2,
    "full_attention_interval": 2, "hidden_size": 64, "moe_intermediate_size": 128, "num_experts": 3, "head_dim": 32,
    "shared_expert_intermediate_size": 128, "num_experts_per_tok": 2, "num_attention_heads": 4,
    "num_key_value_heads": 1, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16,
    "linear_value_head_dim": 32, "linear_conv_kernel_dim": 3, "max_position_embeddings": 512})";

Program whole_program(const ModelSource& model, const WeightSource& weights) {
  return build_checked_program(*make_model(model.config(), weights), weights);
}

void write_checkpoint(const fs::path& folder, const std::string& config) {
  const ModelSource model{.config_text = config, .random_weights = true};
  const auto weights = model.open_original_weights();
  Json header;
  std::string data;
  for (const WeightSpec& spec : whole_program(model, *weights).weight_specs()) {
    const std::vector<std::byte> codes = weights->read(spec, {0, spec.rows()}, {0, spec.columns()}).codes;
    header[spec.name] = {
        {"dtype", "BF16"}, {"shape", spec.shape}, {"data_offsets", {data.size(), data.size() + codes.size()}}};
    data.append(reinterpret_cast<const char*>(codes.data()), codes.size());
  }
  const std::string text = dump_json(header);
  const uint64_t length = text.size();
  fs::create_directories(folder);
  std::ofstream(folder / "config.json") << config;
  std::ofstream(folder / "model.safetensors", std::ios::binary)
      << std::string_view(reinterpret_cast<const char*>(&length), sizeof length) << text << data;
}

void flip_byte(const fs::path& path, uint64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
  file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1));
}

std::vector<fs::path> files_by_size(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files, {}, [](const fs::path& path) { return file_size(path); });
  return files;
}

uint64_t bytes_under(const fs::path& folder) {
  uint64_t total = 0;
  for (const fs::path& path : files_by_size(folder)) total += file_size(path);
  return total;
}

bool same(const MatrixBlock& a, const MatrixBlock& b) {
  return a.format == b.format && a.codes == b.codes && a.scales == b.scales && a.biases == b.biases &&
         a.row_scales == b.row_scales;
}

// Three threads read bands that do not line up with the pieces, and compare them with the checkpoint's.
void read_and_compare(const Program& program, const WeightSource& shipped, const WeightSource& direct, bool backwards) {
  constexpr size_t kBand = 300;
  for (const VectorSlice& vector : program.vectors) {
    const std::vector<float> values = vector.read(shipped);
    EXPECT_EQ(values, vector.read(direct));
  }
  std::vector<std::pair<const WeightSlice*, Range>> bands;
  for (const WeightSlice& slice : program.matrices) {
    for (size_t row = 0; row < slice.row_count(); row += kBand) {
      bands.emplace_back(&slice, Range{row, std::min(row + kBand, slice.row_count())});
    }
  }
  if (backwards) std::ranges::reverse(bands);
  std::atomic<size_t> next = 0;
  std::array<std::future<void>, 3> readers;
  for (auto& reader : readers) {
    reader = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < bands.size(); i = next++) {
        const auto [slice, rows] = bands[i];
        const MatrixBlock block = slice->read(shipped, rows);
        EXPECT_TRUE(same(block, slice->read(direct, rows))) << slice->spec.name;
      }
    });
  }
  for (auto& reader : readers) reader.get();
}

struct Outcome {
  Shipment shipment;
  uint64_t share_bytes = 0, link_bytes = 0, messages_from_head = 0;
};

class Shipping : public testing::Test {
 public:
  void SetUp() override {
    set_quiet(true);
    ::setenv("HF_HUB_CACHE", (folder / "hub").c_str(), 1);
    ::setenv("XDG_CACHE_HOME", (folder / "home").c_str(), 1);
    use(kDense);
  }
  void TearDown() override { fs::remove_all(folder); }

  void use(const std::string& config, const std::string& quantization = "") {
    write_checkpoint(folder / "head", config);
    model = locate_model((folder / "head").string(), false);
    model.quantization = quantization;
    if (!quantization.empty()) model.magnitudes = recall_magnitudes(model, specs());
  }

  std::vector<WeightSpec> specs() const { return whole_program(model, *model.open_original_weights()).weight_specs(); }

  Outcome ship(size_t rank = 1, const Layout& layout = {.nodes = 2}) const {
    const auto direct = model.with_quantization(model.open_original_weights());
    const Share share = make_plan(*make_model(model.config(), *direct), *direct, layout).share_of(rank);
    std::mutex sending;
    Outcome outcome;
    std::optional<MailboxLink> head, node;
    node.emplace([&](std::string message) {
      head->deliver(std::move(message));
      return true;
    });
    head.emplace([&](std::string message) {
      const std::scoped_lock lock(sending);
      if (++outcome.messages_from_head == 1) {
        EXPECT_EQ(message.find(folder.string()), std::string::npos);
      }
      if ((outcome.link_bytes += message.size()) > cut_after_bytes) {
        node->close();
        return false;
      }
      if (meddle) meddle(message);
      node->deliver(std::move(message));
      return true;
    });
    WeightSender sender(model);
    auto serving = std::async(std::launch::async, [&] { return sender.serve(*head, share, "node"); });
    {
      const auto shipped = receive_weights(*node, store);
      const Program program = build_program(*make_model(model.config(), *shipped), *shipped, share);
      outcome.share_bytes = ProgramCost(program, false).weight_bytes();
      read_and_compare(program, *shipped, *direct, backwards);
    }
    outcome.shipment = serving.get();
    return outcome;
  }

  const fs::path folder = fs::temp_directory_path() / fmt::format("yoke shipping é {}", ::getpid());
  const fs::path weights_file = folder / "head" / "model.safetensors";
  ModelSource model;
  WeightStore store{folder / "cache"};
  uint64_t cut_after_bytes = UINT64_MAX;
  std::function<void(std::string&)> meddle;
  bool backwards = false;
};

constexpr uint64_t kLargestPiece = (2 << 20) + 8192;

TEST_F(Shipping, ANodeReceivesItsShareOnceInAnyFormat) {
  for (const char* quantization : {"", "affine4", "fp8"}) {
    use(kDense, quantization);
    const Outcome first = ship(), second = ship();
    EXPECT_NEAR(static_cast<double>(first.link_bytes) / static_cast<double>(first.share_bytes), 1, 0.02);
    EXPECT_EQ(second.messages_from_head, 2) << "just the catalog and the farewell: the head reads nothing";
    EXPECT_EQ(second.shipment.sent, 0);
    EXPECT_EQ(second.shipment.cached, first.shipment.sent + first.shipment.cached);
  }
}

TEST_F(Shipping, EveryRankOfEveryLayoutGetsTheCheckpointsBits) {
  for (const char* quantization : {"", "nvfp4", "mxfp4"}) {
    use(kHybridExperts, quantization);
    for (const Layout& layout : {Layout{.nodes = 3, .experts = ExpertPlacement::whole},
                                 Layout{.nodes = 4, .stages = 2, .experts = ExpertPlacement::split}}) {
      for (size_t rank = 0; rank < layout.nodes; ++rank) EXPECT_GT(ship(rank, layout).share_bytes, 0);
    }
  }
}

TEST_F(Shipping, RandomWeightsShipNothingAndKeepFormatsNamedBesideTheConfig) {
  std::ofstream(folder / "head" / "hf_quant_config.json") << R"({"quantization": {"quant_algo": "FP8"}})";
  model.random_weights = true;
  EXPECT_EQ(ship().messages_from_head, 1);
  EXPECT_FALSE(exists(store.cache_folder));
}

TEST_F(Shipping, DamageAnywhereInACachedFileIsRepaired) {
  ship();
  const fs::path largest = files_by_size(store.cache_folder).back();
  flip_byte(largest, file_size(largest) / 2);
  const Shipment repair = ship().shipment;
  EXPECT_NEAR(repair.replaced, file_size(largest), 100);
  EXPECT_EQ(repair.sent, repair.replaced);
  for (const uint64_t offset : {0, 20}) {
    flip_byte(largest, offset);
    EXPECT_LE(ship().shipment.sent, kLargestPiece);
  }
  fs::resize_file(largest, 100);
  EXPECT_EQ(ship().shipment.sent, repair.sent);
  EXPECT_EQ(ship().messages_from_head, 2);
}

TEST_F(Shipping, AChangedCheckpointIsNoticedThoughItsSizeAndDateAreNot) {
  const Layout whole;
  ship(0, whole);
  const auto date = last_write_time(weights_file);
  flip_byte(weights_file, file_size(weights_file) / 2);
  last_write_time(weights_file, date);
  const Shipment change = ship(0, whole).shipment;
  EXPECT_GT(change.sent, 0);
  EXPECT_LE(change.sent, kLargestPiece);

  last_write_time(weights_file, date + std::chrono::hours(1));
  EXPECT_EQ(ship(0, whole).shipment.sent, 0);
}

TEST_F(Shipping, AnInterruptedTransferResumes) {
  cut_after_bytes = 10'000'000;
  EXPECT_FAILURE(ship(), "the head went away");
  cut_after_bytes = UINT64_MAX;
  const Outcome rest = ship();
  EXPECT_GT(rest.shipment.cached, 10'000'000 - 2 * kLargestPiece);
  EXPECT_LT(rest.link_bytes, rest.share_bytes - 10'000'000 + 2 * kLargestPiece);
}

TEST_F(Shipping, APieceDamagedOnTheWayIsSentAgainButNotForEver) {
  size_t to_damage = 1;
  meddle = [&](std::string& message) {
    if (message.size() < 1'000'000 || to_damage == 0) return;
    message.back() ^= 1;
    --to_damage;
  };
  ship();
  EXPECT_EQ(to_damage, 0);
  fs::remove_all(store.cache_folder);
  to_damage = SIZE_MAX;
  EXPECT_FAILURE(ship(), "arrived damaged 3 times");
}

TEST_F(Shipping, TheHeadsTroubleReachesTheRank) {
  meddle = [&](std::string& /*catalog*/) { fs::resize_file(weights_file, 8); };
  EXPECT_FAILURE(ship(), "on the head: " + weights_file.string() + " ends before");
}

TEST_F(Shipping, AShareLargerThanTheCacheLoadsAndKeepsWhatFits) {
  store.cache_bytes = 8'000'000;
  const Outcome first = ship(), second = ship();
  EXPECT_LE(bytes_under(store.cache_folder), store.cache_bytes);
  EXPECT_GT(second.shipment.cached, store.cache_bytes - 2 * kLargestPiece);
  EXPECT_EQ(second.shipment.sent, first.shipment.unkept);
}

TEST_F(Shipping, TheShareUnusedForLongestMakesRoom) {
  const Layout thirds{.nodes = 3, .shares = {1, 1, 1}};
  const uint64_t bytes = ship(0, thirds).share_bytes + ship(1, thirds).share_bytes;
  store.cache_bytes = bytes + 1'000'000;
  ship(0, thirds);
  ship(2, thirds);
  EXPECT_LE(bytes_under(store.cache_folder), store.cache_bytes);
  EXPECT_EQ(ship(0, thirds).shipment.sent, 0);
  EXPECT_GT(ship(1, thirds).shipment.sent, bytes / 4);
}

TEST_F(Shipping, WithoutACacheEachPieceStillTravelsOnceInAnyOrder) {
  use(std::string(kDense).replace(std::string_view(kDense).find(": 2,"), 4, ": 5,"));  // More than is read ahead.
  store.cache_folder = weights_file / "not a folder";
  backwards = true;
  const Outcome outcome = ship(0, Layout());
  EXPECT_EQ(outcome.shipment.unkept, outcome.shipment.sent);
  EXPECT_LT(outcome.link_bytes, outcome.share_bytes + outcome.share_bytes / 50);
}

TEST_F(Shipping, NodesMayShareACacheFolder) {
  auto twin = std::async(std::launch::async, [&] { ship(1); });
  auto other = std::async(std::launch::async, [&] { ship(0); });
  ship(1);
  twin.get();
  other.get();
  EXPECT_EQ(ship(0).shipment.sent + ship(1).shipment.sent, 0);
}

TEST_F(Shipping, ALocalCopyIsUsedWhereTheOwnerSaysAndOnlyWhereItIsRight) {
  const Layout whole;
  const fs::path copy = folder / "models" / "copy";
  write_checkpoint(copy, kDense);
  store.model_folders = {folder / "models"};
  EXPECT_EQ(ship(0, whole).shipment.sent, 0);
  EXPECT_EQ(ship(0, whole).messages_from_head, 2);
  EXPECT_LT(bytes_under(store.cache_folder), 10'000);

  flip_byte(copy / "model.safetensors", file_size(weights_file) / 2);
  const Shipment mended = ship(0, whole).shipment;
  EXPECT_GT(mended.replaced, 0);
  EXPECT_LE(mended.sent, kLargestPiece);

  store.model_folders.clear();
  EXPECT_EQ(ship(0, whole).shipment.local, 0) << "the head's own folder is on this machine too, but nobody named it";
}

TEST_F(Shipping, ACopyInTheHubCacheIsFoundAndQuantisedLocally) {
  use(kHybridExperts, "nvfp4");
  write_checkpoint(folder / "hub" / "models--a--b" / "snapshots" / "0123", kHybridExperts);
  const Shipment shipment = ship().shipment;
  EXPECT_EQ(shipment.sent, 0);
  EXPECT_GT(shipment.local, 0);
}

TEST(ShippingProtocol, ACatalogHoldsOnlyWeightsThatCanBeUnpacked) {
  const auto receive = [](WeightFormat format, std::vector<size_t> shape, Range columns) {
    const shipping::Catalog catalog{.weights = {{{"w", std::move(shape)}, format}},
                                    .pieces = {{.rows = {0, 1}, .columns = columns}}};
    shipping::decode_from_head(shipping::encode(catalog));
  };
  receive(kNvfp4, {2, 64}, {16, 64});
  EXPECT_FAILURE(receive(kNvfp4, {2, 64}, {15, 64}), "malformed");
  EXPECT_FAILURE(receive({Element::f32, 8}, {2, 64}, {0, 64}), "malformed");
  EXPECT_FAILURE(receive(affine_format(4, 0), {2, 64}, {0, 64}), "malformed");
  EXPECT_FAILURE(receive(kF32, {2, size_t{1} << 62}, {0, size_t{1} << 62}), "malformed");
}

TEST_F(Shipping, MagnitudesAreRememberedUntilTheCheckpointChanges) {
  use(kHybridExperts, "nvfp4");
  const auto measure = [&] { return measure_magnitudes(*model.open_original_weights(), specs(), kNvfp4); };
  const Magnitudes before = measure();
  EXPECT_EQ(recall_magnitudes(model, specs()), before);
  EXPECT_EQ(files_by_size(default_cache_folder()).size(), 1);

  const uint64_t middle = file_size(weights_file) / 2;
  std::fstream(weights_file, std::ios::in | std::ios::out).seekp(static_cast<std::streamoff>(middle)) << "BBBB";
  EXPECT_NE(measure(), before);
  EXPECT_EQ(recall_magnitudes(model, specs()), measure());
}

}  // namespace
}  // namespace yoke
