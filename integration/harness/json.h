#pragma once

#include <cstddef>
#include <string>

namespace samerun {

// A JSON document, such as a --stats file, read without the parser's heavy header. A field is a
// top-level name ("requests") or a JSON pointer ("/races/0/variable"). Text that is not JSON, a
// missing field and a wrong type all throw, which fails the test.
class Json {
 public:
  explicit Json(std::string text) : text_(std::move(text)) {}

  bool Has(const std::string& field) const;
  double Number(const std::string& field) const;
  bool Bool(const std::string& field) const;
  std::string String(const std::string& field) const;
  std::size_t Size(const std::string& field) const;  // Of a list.
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace samerun
