// Lets one function give a layout for both writing and reading: it names the fields to either of
// these. Integers and enums are varints, and a Hash is eight bytes; a string, list or map begins
// with its length.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "schedstore/support/bytes.h"

namespace samerun {

template <typename T>
concept NumericField = std::is_integral_v<T> || std::is_enum_v<T>;

class FieldWriter : public ByteWriter {
 public:
  void operator()(auto&... fields) { (Field(fields), ...); }

  void Hash(auto value) { U64(static_cast<std::uint64_t>(value)); }
  void Enum(auto value, auto /*last*/) { Field(value); }
  void List(auto& list, const auto& fields) {
    Varint(list.size());
    for (auto& element : list) fields(element);
  }
  void List(auto& list, std::size_t /*max*/, const auto& fields) { List(list, fields); }
  template <typename Key, typename Value>
  void Map(std::map<Key, Value>& map, const auto& fields) {
    Varint(map.size());
    for (auto& entry : map) {
      Key key = entry.first;
      fields(key, entry.second);
    }
  }

 private:
  void Field(NumericField auto number) { Varint(static_cast<std::uint64_t>(number)); }
  void Field(const std::string& text) { String(text); }
  template <typename T>
  void Field(std::vector<T>& list) {
    List(list, [this](T& element) { Field(element); });
  }
};

// It refuses a number that is too large for an unsigned field, or for an Enum. The caller checks
// what the others mean.
class FieldReader : public ByteReader {
 public:
  using ByteReader::ByteReader;

  void operator()(auto&... fields) { (Field(fields), ...); }

  template <typename T>
  void Hash(T& value) {
    value = T{U64()};
  }
  template <typename T>
  void Enum(T& value, T last) {
    value = T{Varint(static_cast<std::underlying_type_t<T>>(last))};
  }
  void List(auto& list, const auto& fields) { List(list, SIZE_MAX, fields); }
  void List(auto& list, std::size_t max, const auto& fields) {
    for (std::size_t left = Count(max); left > 0; --left) fields(list.emplace_back());
  }
  template <typename Key, typename Value>
  void Map(std::map<Key, Value>& map, const auto& fields) {
    for (std::size_t left = Count(); left > 0; --left) {
      std::pair<Key, Value> entry{};
      fields(entry.first, entry.second);
      map.insert(map.end(), std::move(entry));
    }
  }

 private:
  template <NumericField T>
  void Field(T& number) {
    if constexpr (std::is_unsigned_v<T>) {
      number = Varint<T>();
    } else {
      number = static_cast<T>(Varint());
    }
  }
  void Field(std::string& text) { text = String(); }
  template <typename T>
  void Field(std::vector<T>& list) {
    List(list, [this](T& element) { Field(element); });
  }
};

}  // namespace samerun
