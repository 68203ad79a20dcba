#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace samerun {

inline constexpr std::string_view kSqliteMagic{"SQLite format 3\0", 16};

inline constexpr std::uint32_t kStoreApplicationId = 0x53527374;      // "SRst"
inline constexpr std::uint32_t kRecordingApplicationId = 0x53527263;  // "SRrc"

struct AddedTable {
  std::uint32_t version;  // The first that has it.
  std::string_view sql;
};

// What tells one kind of our SQLite files from any other file.
struct FileFormat {
  std::string_view noun;  // For messages: "store" or "recording".
  std::uint32_t application_id;
  std::uint32_t version;
  std::span<const std::string_view> tables;    // CREATE TABLE statements, as SQLite keeps them.
  std::span<const AddedTable> added_tables{};  // The first change to an older file adds them.
  std::string_view damage_remedy;
};

}  // namespace samerun
