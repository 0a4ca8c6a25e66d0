// Brings a rank on another machine its share of the head's checkpoint.
//
//   head:  WeightSender sender(deployment.loads[0].model);          // Once.
//          sender.serve(link, load.share, "node 2");                // On a thread for each remote rank.
//
//   rank:  auto weights = receive_weights(link, store);             // load.model.folder is a path on the head.
//          Program program = build_program(..., *weights, share);
//          backend = make_backend(..., program, *weights, ...);
//          weights.reset();                                         // Ends the exchange: the link is free again.
//
// The same calls serve random weights, for which nothing but a description travels. No message holds a path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/model_source.h"
#include "cluster/shipping/message_link.h"
#include "program/share.h"

namespace yoke {

// Where a node keeps and finds weights. Its owner chooses these; a head has no say.
struct WeightStore {
  std::filesystem::path cache_folder;  // --cache-dir. Empty for default_cache_folder().
  uint64_t cache_bytes = 0;            // --cache-size. 0 allows half of the room that the disk has for it.
  // --models. Checkpoints, or folders of them, that are read in place of receiving the same weights. The node's Hugging
  // Face cache is always searched.
  std::vector<std::filesystem::path> model_folders;
};

// Where a rank's weights came from, in bytes.
struct Shipment {
  uint64_t sent = 0, cached = 0, local = 0;
  uint64_t replaced = 0;  // The part of `sent` that the node had, but damaged or out of date.
  uint64_t unkept = 0;    // The part of `sent` for which its cache had no room.

  void fields(auto& visit) { visit(sent, cached, local, replaced, unkept); }
};

// The head's end, for all of its remote ranks.
class WeightSender {
 public:
  // `model` is as in a Load, with its quantisation and magnitudes. Reads the checkpoint's headers.
  explicit WeightSender(const ModelSource& model);
  ~WeightSender();

  // Answers one rank until it lets go of its weights or the link closes, and logs its progress and the outcome under
  // `label`. Call it for all ranks at once, each on its own thread. If the checkpoint cannot be read, the rank fails
  // with the reason, so only a malformed message makes this throw.
  Shipment serve(MessageLink& link, const Share& share, const std::string& label);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// measure_magnitudes() for a model that is to be quantised, remembered in the default cache folder for as long as the
// checkpoint's files stay as they are. So a second start does not make the head read them through.
Magnitudes recall_magnitudes(const ModelSource& model, std::span<const WeightSpec> weights);

// The rank's end: the weights of its share, already quantised if the head's are. They arrive in the background, and a
// read waits for its own part only. It throws if the link closes.
//
// Until the result is destroyed, nobody else may receive from `link`. By then every message that the sender will ever
// send has been taken from it.
std::shared_ptr<const WeightSource> receive_weights(MessageLink& link, const WeightStore& store);

}  // namespace yoke
