#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace samerun {

// What tells one kind of our SQLite files from any other file.
struct FileFormat {
  std::string_view noun;  // For messages: "store" or "recording".
  std::uint32_t application_id;
  std::uint32_t version;
  std::span<const std::string_view> tables;  // CREATE TABLE statements, as SQLite keeps them.
  std::string_view damage_remedy;
};

}  // namespace samerun
