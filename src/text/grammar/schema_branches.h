#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/reply/schema_types.h"

namespace yoke {

// Throws a UsageError. `place` is the path of the schema in the request.
[[noreturn]] void refuse_schema(const std::string& place, std::string_view reason);

// Resolves $ref, allOf, anyOf and oneOf at the top of a schema, leaving plain alternatives.
class SchemaBranches {
 public:
  explicit SchemaBranches(const Json& root) : root_(root) {}

  // A value fits `schema` if it fits one of these. They hold only keywords that constrain, with values of the right
  // kind; "type" is always there, as JsonTypes, and "const" has become "enum". Refuses any keyword that cannot be
  // enforced.
  std::vector<Json> of(const Json& schema, const std::string& place, size_t depth = 0);

 private:
  std::vector<Json> both(const std::vector<Json>& first, const std::vector<Json>& second, const std::string& place);
  void require_exclusive(const std::vector<std::vector<Json>>& options, const std::string& place, size_t depth);
  // Whether it describes objects with a required member that no value fits.
  bool lacks_required_member(const Json& branch, const std::string& place, size_t depth);
  void spend(size_t work, const std::string& place);

  const Json& root_;
  size_t work_ = 0;
};

JsonTypes types_of_branch(const Json& branch);
// Whether a branch names no member of its objects, so that the model chooses the keys.
bool is_open(const Json& branch);
// The schema that a branch gives the member `key` of an object.
Json member_schema(const Json& branch, const std::string& key);

}  // namespace yoke
