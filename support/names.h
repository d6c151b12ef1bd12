// Two-way lookup between an enum and the names that users write.
#pragma once

#include <discosphere/support/require.h>

#include <string>
#include <string_view>

namespace discosphere::detail {

template <class Enum>
struct Named {
  std::string_view name;
  Enum value;
};

template <class Table>
auto value_named(const Table& table, std::string_view argument, std::string_view name) {
  std::string choices;
  for (const auto& entry : table) {
    if (entry.name == name) return entry.value;
    choices += concat(choices.empty() ? "" : ", ", '"', entry.name, '"');
  }
  refuse("unknown ", argument, " \"", name, "\"; expected one of ", choices);
}

// The first name listed for a value is the current one; later ones are aliases.
template <class Table, class Enum>
std::string_view name_of(const Table& table, Enum value) {
  for (const auto& entry : table) {
    if (entry.value == value) return entry.name;
  }
  refuse("the enum value ", static_cast<int>(value), " has no name; use one of the declared values");
}

}  // namespace discosphere::detail
