// What kinds of value a JSON schema allows, read leniently: what is malformed or unknown allows everything.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace yoke {

// A set of the bits below.
using JsonTypes = unsigned;

inline constexpr JsonTypes kNullType = 1, kBooleanType = 2, kIntegerType = 4, kFractionType = 8, kStringType = 16,
                           kArrayType = 32, kObjectType = 64, kAnyType = 127;
inline constexpr JsonTypes kNumberTypes = kIntegerType | kFractionType;

JsonTypes type_of_value(const Json& value);
// For a name such as "number", or a list of them. Empty if a name is unknown.
JsonTypes types_named(const Json& names);

// The part of `root` that a $ref such as "#/$defs/Point" names, or null.
const Json* find_reference(const Json& root, const Json& reference);

// Those of the argument `key` of a tool whose schema is `parameters`.
JsonTypes types_of_argument(const Json& parameters, const std::string& key);

}  // namespace yoke
