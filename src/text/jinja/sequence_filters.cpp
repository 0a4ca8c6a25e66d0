// The filters of lists, dicts and whatever else can be iterated over.
#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/call.h"
#include "text/jinja/comparison.h"
#include "text/jinja/dict.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace yoke::jinja {
namespace {

// The keys that an `attribute` argument names: none, an index, or a path such as "function.name".
Items parse_path(Arena& arena, const Value& attribute) {
  ListBuilder keys(arena);
  if (attribute.is(Kind::string)) {
    for (const Value& part : split(arena, attribute.as_text(), Value::string({"."}), -1, Side::left)) {
      const std::string_view name = part.as_text().bytes;
      const bool is_index = !name.empty() && name.find_first_not_of("0123456789") == kNotFound;
      keys.append(is_index ? Value::integer(*parse_integer(name, 10)) : part);
    }
  } else if (!attribute.is(Kind::none)) {
    keys.append(attribute);
  }
  return keys.items();
}

// What `attribute` names in each item, with `fallback`, unless it is none, for what is not there.
Items pick(Arena& arena, Items items, const Value& attribute, const Value& fallback = Value::none()) {
  arena.step(items.size());
  const Items path = parse_path(arena, attribute);
  if (path.empty()) return items;
  ListBuilder picked(arena);
  picked.reserve(items.size());
  for (Value item : items) {
    for (const Value& key : path) {
      arena.step();
      item = get_item(arena, item, key);
      if (item.is(Kind::undefined) && !fallback.is(Kind::none)) item = fallback;
    }
    picked.append(item);
  }
  return picked.items();
}

Items sort_keys(Arena& arena, Items items, const Value& attribute, bool case_sensitive) {
  const Items keys = pick(arena, items, attribute);
  if (case_sensitive) return keys;
  ListBuilder lowered(arena);
  for (const Value& key : keys) {
    lowered.append(key.is(Kind::string) ? Value::string(to_lower(arena, key.as_text())) : key);
  }
  return lowered.items();
}

Value sorted_by(Arena& arena, Items items, Items keys, bool reverse) {
  ListBuilder sorted(arena);
  for (const size_t i : sorted_order(arena, keys, reverse)) sorted.append(items[i]);
  return Value::list(sorted.items());
}

Value sort(const Call& call) {
  Arena& arena = call.arena;
  const Arguments arguments(call, {"reverse", "case_sensitive", "attribute"});
  const Items items = iterate(arena, call.self);
  const Value attribute = arguments.get(2);
  const Items attributes = attribute.is(Kind::string)
                               ? split(arena, attribute.as_text(), Value::string({","}), -1, Side::left)
                               : Items(&attribute, 1);
  // An item's key is a list with one entry for each attribute, so equal entries need not be of a kind with an order.
  ListBuilder keys(arena);
  for (size_t i = 0; i < items.size(); ++i) keys.append(Value::list({}));
  for (const Value& name : attributes) {
    const Items column = sort_keys(arena, items, name, arguments.flag(1));
    for (size_t i = 0; i < items.size(); ++i) {
      keys.items()[i] = Value::list(arena.concatenate(keys.items()[i].items(), column.subspan(i, 1)));
    }
  }
  return sorted_by(arena, items, keys.items(), arguments.flag(0));
}

const Dict& dict_of(const Call& call) {
  if (!call.self.is(Kind::dict)) call.self.refuse(fmt::format("a dict for '{}'", call.name));
  return call.self.entries();
}

Value dictsort(const Call& call) {
  const Arguments arguments(call, {"case_sensitive", "by", "reverse"});
  const Dict& dict = dict_of(call);
  const std::string_view by = arguments.has(1) ? arguments[1].as_text().bytes : "key";
  if (by != "key" && by != "value") fail("'dictsort' sorts by key or by value, found '{:.40}'", by);
  const Items keys = sort_keys(call.arena, by == "key" ? dict.keys() : dict.values(), Value::none(), arguments.flag(0));
  return sorted_by(call.arena, dict.pairs(), keys, arguments.flag(2));
}

Value pairs(const Call& call) {
  return Value::generator(call.arena, subject(call).is(Kind::undefined) ? Items() : dict_of(call).pairs());
}

Value unique(const Call& call) {
  const Arguments arguments(call, {"case_sensitive", "attribute"});
  const Items items = iterate(call.arena, call.self);
  const Items keys = sort_keys(call.arena, items, arguments.get(1), arguments.flag(0));
  Dict first_with_key(call.arena);
  for (size_t i = 0; i < items.size(); ++i) {
    if (first_with_key.find(keys[i]) == nullptr) first_with_key.set(keys[i], items[i]);
  }
  return Value::generator(call.arena, first_with_key.values());
}

template <Operator Beats>
Value extreme(const Call& call) {
  const Arguments arguments(call, {"case_sensitive", "attribute"});
  const Items items = iterate(call.arena, call.self);
  if (items.empty()) return {};
  const Items keys = sort_keys(call.arena, items, arguments.get(1), arguments.flag(0));
  size_t best = 0;
  for (size_t i = 1; i < items.size(); ++i) {
    if (apply_operator(call.arena, Beats, keys[i], keys[best]).is_true()) best = i;
  }
  return items[best];
}

Value sum(const Call& call) {
  const Arguments arguments(call, {"attribute", "start"});
  Value total = arguments.get(1, Value::integer(0));
  if (total.is(Kind::string)) fail("'sum' cannot add strings; use 'join'");
  for (const Value& item : pick(call.arena, iterate(call.arena, call.self), arguments.get(0))) {
    total = apply_operator(call.arena, Operator::add, total, item);
  }
  return total;
}

Value join_items(const Call& call) {
  const Arguments arguments(call, {"d", "attribute"});
  const Text separator = to_text(call.arena, arguments.get(0, {}));
  const Items items = pick(call.arena, iterate(call.arena, call.self), arguments.get(1));
  TextBuilder out(call.arena);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(separator);
    out.append(to_text(call.arena, items[i]));
  }
  return Value::string(out.text());
}

Value first(const Call& call) {
  if (subject(call).is(Kind::string))
    return get_item(call.arena, Value::string(call.self.as_text()), Value::integer(0));
  const Items items = iterate(call.arena, call.self);
  if (items.empty()) return {};
  if (call.self.is(Kind::generator)) call.self.unread_items() = items.subspan(1);
  return items.front();
}

Value last(const Call& call) {
  if (subject(call).is(Kind::string)) return get_item(call.arena, call.self, Value::integer(-1));
  if (call.self.is(Kind::generator)) call.self.refuse("a list for 'last'");
  const Items items = iterate(call.arena, call.self);
  return items.empty() ? Value() : items.back();
}

Value reverse(const Call& call) {
  const Value forward = subject(call).is(Kind::string) ? call.self : Value::list(iterate(call.arena, call.self));
  const Value backward = get_slice(call.arena, forward, Value::none(), Value::none(), Value::integer(-1));
  if (call.self.is(Kind::string) || call.self.is(Kind::generator)) return backward;
  return Value::generator(call.arena, backward.items());
}

Value batch(const Call& call) {
  const Arguments arguments(call, {"linecount", "fill_with"}, 1);
  if (arguments[0].as_integer() < 1) fail("'batch' needs a size of 1 or more, found {}", arguments[0].as_integer());
  const auto size = static_cast<size_t>(arguments[0].as_integer());
  ListBuilder batches(call.arena);
  for (Items rest = iterate(call.arena, call.self); !rest.empty(); rest = rest.subspan(std::min(size, rest.size()))) {
    ListBuilder row(call.arena);
    for (const Value& item : rest.first(std::min(size, rest.size()))) row.append(item);
    while (row.items().size() < size && !arguments.get(1).is(Kind::none)) row.append(arguments[1]);
    batches.append(Value::list(row.items()));
  }
  return Value::generator(call.arena, batches.items());
}

// Applies to each item the filter or test that argument `index` names, with the arguments that follow.
Items apply_named(const Call& call, Items items, size_t index, Builtin (*find)(std::string_view), const char* kind) {
  if (items.empty()) return items;
  const std::string_view name = call.positional[index].as_text().bytes;
  const Builtin function = find(name);
  if (function == nullptr) fail("unknown {} '{:.80}'", kind, name);
  // `map('map', 'map', ...)` recurses once for each argument.
  if (call.positional.size() > kMaxNesting) {
    fail<LimitError>("'{}' is given more than the limit of {} arguments", call.name, kMaxNesting);
  }
  Call inner{call.arena, name, {}, {call.positional.begin() + index + 1, call.positional.end()}, call.keywords};
  ListBuilder results(call.arena);
  results.reserve(items.size());
  for (const Value& item : items) {
    call.arena.step(1 + call.positional.size() + call.keywords.size());
    inner.self = item;
    results.append(function(inner));
  }
  return results.items();
}

// These filters take anything false, none included, as an empty list.
Items items_if_true(const Call& call) { return call.self.is_true() ? iterate(call.arena, call.self) : Items(); }

Value map(const Call& call) {
  const Items items = items_if_true(call);
  if (!call.positional.empty()) return Value::generator(call.arena, apply_named(call, items, 0, find_filter, "filter"));
  const Arguments arguments(call, {"attribute", "default"}, 1);
  return Value::generator(call.arena, pick(call.arena, items, arguments[0], arguments.get(1)));
}

template <bool Keep, bool ByAttribute>
Value choose(const Call& call) {
  if (ByAttribute && call.positional.empty()) fail("'{}' needs the name of an attribute", call.name);
  const Items items = items_if_true(call);
  Items verdicts = pick(call.arena, items, ByAttribute ? call.positional[0] : Value::none());
  constexpr size_t kTestIndex = ByAttribute ? 1 : 0;
  if (call.positional.size() > kTestIndex) verdicts = apply_named(call, verdicts, kTestIndex, find_test, "test");
  ListBuilder chosen(call.arena);
  for (size_t i = 0; i < items.size(); ++i) {
    if (verdicts[i].is_true() == Keep) chosen.append(items[i]);
  }
  return Value::generator(call.arena, chosen.items());
}

Value count_items(const Call& call) { return Value::integer(length(call.arena, subject(call))); }

constexpr NamedBuiltin kSequenceFilters[] = {
    {"length", count_items},
    {"count", count_items},
    {"list", [](const Call& call) { return Value::list(iterate(call.arena, subject(call))); }},
    {"items", pairs},
    {"first", first},
    {"last", last},
    {"reverse", reverse},
    {"join", join_items},
    {"map", map},
    {"select", choose<true, false>},
    {"reject", choose<false, false>},
    {"selectattr", choose<true, true>},
    {"rejectattr", choose<false, true>},
    {"sort", sort},
    {"dictsort", dictsort},
    {"unique", unique},
    {"min", extreme<Operator::less>},
    {"max", extreme<Operator::greater>},
    {"sum", sum},
    {"batch", batch},
    {"groupby", unsupported},
    {"random", unsupported},
    {"slice", unsupported},
};

}  // namespace

Builtin find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace yoke::jinja
