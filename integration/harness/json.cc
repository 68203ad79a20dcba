#include "integration/harness/json.h"

#include <nlohmann/json.hpp>

namespace samerun {
namespace {

nlohmann::json::json_pointer Pointer(const std::string& field) {
  return nlohmann::json::json_pointer(field.starts_with('/') ? field : "/" + field);
}

nlohmann::json Find(const std::string& text, const std::string& field) {
  return nlohmann::json::parse(text).at(Pointer(field));
}

}  // namespace

bool Json::Has(const std::string& field) const {
  return nlohmann::json::parse(text_).contains(Pointer(field));
}
double Json::Number(const std::string& field) const { return Find(text_, field).get<double>(); }
bool Json::Bool(const std::string& field) const { return Find(text_, field).get<bool>(); }
std::string Json::String(const std::string& field) const {
  return Find(text_, field).get<std::string>();
}
std::size_t Json::Size(const std::string& field) const { return Find(text_, field).size(); }

}  // namespace samerun
