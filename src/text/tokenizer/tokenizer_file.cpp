#include "text/tokenizer/tokenizer_file.h"

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"

namespace yoke {
namespace {

std::string describe(const SortedJson& value) {
  if (value.is_string()) return quote(value.get_ref<const std::string&>());
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : value.dump();
}

bool is_id(const SortedJson& value) { return value.is_number_unsigned() && value.get<uint64_t>() <= kMaxTokenId; }

// A SAX handler that builds the tree, except for the contents of model.vocab and model.merges.
class FileReader {
 public:
  FileReader(SortedJson& root, BpeTables& tables) : root_(root), tables_(tables) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  static bool binary(const SortedJson::binary_t& /*value*/) { return false; }

  bool string(const std::string& value) {
    if (place_ == Place::merge_pair) {
      pair_.push_back(value);
    } else if (place_ == Place::merges) {
      add_spaced_merge(value);
    } else {
      add(value);
    }
    return true;
  }

  bool key(const std::string& name) {
    key_ = name;
    if (open_.size() == 1) in_model_ = name == "model";
    return true;
  }

  bool start_object(size_t /*size*/) {
    if (open(SortedJson::object()) && key_ == "vocab") place_ = Place::vocab;
    return true;
  }

  bool start_array(size_t /*size*/) {
    if (place_ == Place::merges) {
      place_ = Place::merge_pair;
      pair_.clear();
    } else if (open(SortedJson::array()) && key_ == "merges") {
      place_ = Place::merges;
    }
    return true;
  }

  bool end_object() {
    place_ = Place::tree;
    open_.pop_back();
    return true;
  }

  bool end_array() {
    if (place_ != Place::merge_pair) return end_object();
    if (pair_.size() != 2) refuse_merge(fmt::format("a list of {}", pair_.size()));
    tables_.merges.emplace_back(std::move(pair_[0]), std::move(pair_[1]));
    place_ = Place::merges;
    return true;
  }

  static bool parse_error(size_t /*offset*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view reason = error.what();
    fail("it is not valid JSON ({}); download it again", reason.substr(reason.find(' ') + 1, 300));
  }

 private:
  enum class Place { tree, vocab, merges, merge_pair };

  bool add(SortedJson value) {
    if (place_ == Place::tree) {
      next_slot() = std::move(value);
    } else if (place_ != Place::vocab) {
      refuse_merge(describe(value));
    } else if (is_id(value)) {
      tables_.vocab.emplace_back(key_, value.get<TokenId>());
    } else {
      fail("model.vocab[{}] is {}; expected an id from 0 to {}", quote(key_), describe(value), kMaxTokenId);
    }
    return true;
  }

  // Whether the container is a member of the model.
  bool open(SortedJson container) {
    if (place_ != Place::tree) return add(std::move(container));
    if (open_.size() == kMaxJsonDepth) fail("it nests deeper than the limit of {} levels", kMaxJsonDepth);
    open_.push_back(&(next_slot() = std::move(container)));
    return in_model_ && open_.size() == 3;
  }

  SortedJson& next_slot() {
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  void add_spaced_merge(const std::string& merge) {
    if (merge.starts_with("#version")) return;  // The header line of a merges.txt.
    const size_t space = merge.find(' ');
    if (space == std::string::npos || space != merge.rfind(' ')) refuse_merge(quote(merge));
    tables_.merges.emplace_back(merge.substr(0, space), merge.substr(space + 1));
  }

  [[noreturn]] void refuse_merge(std::string_view found) const {
    fail("model.merges[{}] holds {}; expected two tokens, as a list or with one space between them",
         tables_.merges.size(), found);
  }

  SortedJson& root_;
  BpeTables& tables_;
  std::vector<SortedJson*> open_;
  std::string key_;
  std::vector<std::string> pair_;
  Place place_ = Place::tree;
  bool in_model_ = false;
};

}  // namespace

Setting::Setting(std::shared_ptr<const SortedJson> value, std::string path)
    : value_(std::move(value)), path_(std::move(path)) {}

std::optional<Setting> Setting::find(std::string_view key) const {
  if (!value_->is_object()) refuse("an object");
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return Setting({value_, &*member}, path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key));
}

Setting Setting::operator[](std::string_view key) const {
  std::optional<Setting> member = find(key);
  if (!member) fail("{}{}{} is missing", path_, path_.empty() ? "" : ".", key);
  return *std::move(member);
}

std::vector<Setting> Setting::items() const {
  if (!value_->is_array()) refuse("an array");
  std::vector<Setting> items;
  for (const SortedJson& item : *value_) {
    items.emplace_back(std::shared_ptr<const SortedJson>(value_, &item), fmt::format("{}[{}]", path_, items.size()));
  }
  return items;
}

std::string Setting::text() const {
  if (!value_->is_string()) refuse("a string");
  return value_->get<std::string>();
}

std::string Setting::character() const {
  std::string value = text();
  if (value.empty() || decode_utf8(value).bytes != value.size()) refuse("one character");
  return value;
}

bool Setting::flag() const {
  if (!value_->is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

double Setting::number() const {
  if (!value_->is_number()) refuse("a number");
  return value_->get<double>();
}

TokenId Setting::whole_number() const {
  if (!is_id(*value_)) refuse(fmt::format("a whole number from 0 to {}", kMaxTokenId));
  return value_->get<TokenId>();
}

bool Setting::flag_or(std::string_view key, bool fallback) const {
  const std::optional<Setting> member = find(key);
  return member ? member->flag() : fallback;
}

std::vector<Setting> Setting::steps(std::string_view key) const {
  if (type() != "Sequence") return {*this};
  std::vector<Setting> leaves;
  for (const Setting& child : (*this)[key].items()) {
    for (Setting& leaf : child.steps(key)) leaves.push_back(std::move(leaf));
  }
  return leaves;
}

void Setting::refuse(std::string_view expected) const {
  fail("{} is {}; expected {}", path_.empty() ? "its content" : path_, describe(*value_), expected);
}

TokenizerFile parse_tokenizer_file(std::string_view text) {
  auto root = std::make_shared<SortedJson>();
  BpeTables tables;
  FileReader reader(*root, tables);
  SortedJson::sax_parse(text, &reader);
  return {Setting(std::move(root), ""), std::move(tables)};
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 80;
  const SortedJson shown = text.substr(0, kLongest);
  return shown.dump(-1, ' ', false, SortedJson::error_handler_t::ignore) + (text.size() > kLongest ? "..." : "");
}

}  // namespace yoke
