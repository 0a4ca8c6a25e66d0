#pragma once

#include <memory>
#include <string_view>

#include "checkpoint/model_source.h"
#include "program/builder.h"

namespace yoke {

struct ModelShape {
  size_t layers = 0, hidden = 0, vocabulary = 0;
  size_t context = 0;  // The most tokens in a sequence.
};

// Guesses the token after the next, from a token's last hidden state and the next token.
class PredictionHead {
 public:
  virtual ~PredictionHead() = default;

  virtual bool is_in(const WeightSource& weights) const = 0;
  // What it takes of the model's last residual stream.
  virtual Value hidden_state(ProgramBuilder& builder, Value stream) const = 0;
  // The same of its own, for the picked rows. That gives its logits, and stands in for the model's in a further guess.
  virtual Value predict(ProgramBuilder& builder, Value hidden) const = 0;
  virtual Value logits_of_prediction(ProgramBuilder& builder, Value predicted) const = 0;
};

// A model family with one config. It does no arithmetic: it writes the operations of the builder's share.
// Between its three parts flows the residual stream, [tokens][hidden], the same on every member of a team.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelShape& shape() const = 0;
  virtual Value embed(ProgramBuilder& builder) const = 0;
  virtual Value layer(ProgramBuilder& builder, size_t index, Value stream) const = 0;
  // The logits of this rank's part of the vocabulary.
  virtual Value logits(ProgramBuilder& builder, Value stream) const = 0;
  // Whether a checkpoint may hold this tensor although no Program reads it.
  virtual bool ignores_tensor(std::string_view name) const = 0;
  // Null for a family that has none.
  virtual const PredictionHead* prediction_head() const { return nullptr; }
};

// Picks the family by the config's model_type. The weights' names tell it the checkpoint's dialect.
std::unique_ptr<Model> make_model(const Config& config, const WeightSource& weights);

// `draft` is for a share whose drafter is a draft model.
Program build_program(const Model& model, const WeightSource& weights, const Share& share,
                      const Config* draft = nullptr);
Program build_program(const ModelSource& source, const WeightSource& weights, const Share& share);

// The Program of one rank that holds everything. Throws unless the checkpoint has exactly the tensors that the config
// implies: one too many means a feature or a layer that would silently be left out.
Program build_checked_program(const Model& model, const WeightSource& weights);

}  // namespace yoke
