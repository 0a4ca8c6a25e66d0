// The global functions of Jinja, and those that transformers adds.
#include <algorithm>
#include <chrono>
#include <ctime>
#include <string>

#include "text/jinja/access.h"
#include "text/jinja/call.h"
#include "text/jinja/dict.h"
#include "text/jinja/printing.h"

namespace yoke::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.

Value range(const Call& call) {
  const Arguments arguments(call, {"start", "stop", "step"}, 1);
  const Integer start = arguments.has(1) ? arguments[0].as_integer() : 0;
  const Integer stop = arguments.integer(1, arguments[0].as_integer()), step = arguments.integer(2, 1);
  if (step == 0) fail("the step of a range cannot be zero");
  const Integer count = std::max<Integer>((stop - start + step + (step > 0 ? -1 : 1)) / step, 0);
  if (count > kMaxRange) fail<LimitError>("a range of {} numbers is past the limit of {}", count, kMaxRange);
  ListBuilder numbers(call.arena);
  numbers.reserve(count);
  for (Integer i = 0; i < count; ++i) numbers.append(Value::integer(start + i * step));
  return Value::sequence(Kind::range, numbers.items());
}

Value dict(const Call& call) {
  if (call.positional.size() > 1) fail("'{}' takes at most one argument without a name", call.name);
  Dict& result = call.arena.make<Dict>(call.arena);
  for (const Value& source : call.positional) {
    if (source.is(Kind::undefined)) source.refuse("a dict or pairs");
    for (const Value& entry : source.is(Kind::dict) ? source.entries().pairs() : iterate(call.arena, source)) {
      call.arena.step();
      const Items pair = iterate(call.arena, entry);
      if (pair.size() != 2) fail("'{}' expects pairs, found {} items", call.name, pair.size());
      result.set(pair[0], pair[1]);
    }
  }
  for (const Keyword& keyword : call.keywords) result.set(Value::string(keyword.name), keyword.value);
  return Value::dict(result);
}

Value name_space(const Call& call) {
  const Dict& initial = dict(call).entries();
  const Value result = Value::name_space(call.arena.make<Dict>(call.arena));
  for (size_t i = 0; i < initial.size(); ++i) set_attribute(result, initial.keys()[i], initial.values()[i]);
  return result;
}

class Joiner final : public Object {
 public:
  explicit Joiner(const Value& separator) : separator_(separator) {}

  Value call(const Call&) override { return std::exchange(used_, true) ? separator_ : Value::string({}); }

 private:
  Value separator_;
  bool used_ = false;
};

Value joiner(const Call& call) {
  const Value separator = Arguments(call, {"sep"}).get(0, Value::string(make_text(call.arena, ", ")));
  return Value::object(call.arena.make<Joiner>(separator));
}

Value raise_exception(const Call& call) {
  fail<Raised>("{:.2000}", to_text(call.arena, Arguments(call, {"message"}, 1)[0]).bytes);
}

Value strftime_now(const Call& call) {
  const Text format = Arguments(call, {"format"}, 1)[0].as_text();
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  TextBuilder out(call.arena);
  for (size_t i = 0; i < format.size();) {
    const size_t letter = format.bytes[i] == '%' ? format.bytes.find_first_not_of("-_0^", i + 1) : kNotFound;
    const size_t end = format.next(letter == kNotFound ? i : letter);
    const std::string directive(format.between(i, end).bytes);
    call.arena.step(format.bytes[i] == '%' ? 16 + (letter == kNotFound ? format.size() : 0) : 0);
    if (letter == kNotFound) {
      out.append(format.between(i, end));
    } else if (directive == "%f") {
      const auto time = std::chrono::duration_cast<std::chrono::microseconds>(now.time_since_epoch());
      out.append(fmt::format("{:06}", time.count() % 1'000'000), format.literal[i]);
    } else if (directive != "%z" && directive != "%Z") {  // Python's now() has no time zone.
      std::array<char, 64> field{};
      out.append({field.data(), std::strftime(field.data(), field.size(), directive.c_str(), &local)},
                 format.literal[i]);
    }
    i = end;
  }
  return Value::string(out.text());
}

constexpr NamedBuiltin kFunctions[] = {
    {"range", range},
    {"dict", dict},
    {"namespace", name_space},
    {"joiner", joiner},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
    {"cycler", unsupported},
    {"lipsum", unsupported},
};

}  // namespace

Builtin find_function(std::string_view name) { return find_builtin(kFunctions, name); }

}  // namespace yoke::jinja
