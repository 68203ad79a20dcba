#include "cli/trial/output.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

namespace samerun::trial {
namespace {

template <typename T>
std::optional<T> ParseFigure(std::string_view word) {
  T value{};
  const auto [rest, error] = std::from_chars(word.begin(), word.end(), value);
  const auto size = static_cast<double>(value);
  if (error == std::errc{} && rest == word.end() && size >= 0 && size < 1e18) return value;
  return std::nullopt;
}

}  // namespace

std::string Tail(const std::filesystem::path& file, std::size_t size) {
  std::ifstream in(file, std::ios::binary | std::ios::ate);
  const std::streamoff length =
      std::clamp<std::streamoff>(in.tellg(), 0, static_cast<std::streamoff>(size));
  std::string tail(length, '\0');
  in.seekg(-length, std::ios::end).read(tail.data(), length);
  return tail;
}

std::string DigestOutput(std::initializer_list<std::filesystem::path> files) {
  std::uint64_t digest = 0;
  std::vector<char> buffer(1 << 16);
  for (const std::filesystem::path& file : files) {
    const bool mixed_with_ours = file.extension() == ".err";
    std::ifstream in(file, std::ios::binary);
    bool at_line_start = true;
    bool ours = false;
    // Piece by piece, since a line may be larger than memory.
    while (in.getline(buffer.data(), std::ssize(buffer)).gcount() > 0) {
      const std::string_view piece(buffer.data(), in.gcount());
      if (at_line_start) ours = mixed_with_ours && piece.starts_with("samerun: ");
      if (!ours) digest = XXH3_64bits_withSeed(piece.data(), piece.size(), digest);
      at_line_start = !in.fail();
      in.clear();
    }
    ++digest;  // Marks the end of the file.
  }
  return fmt::format("{:016x}", digest);
}

std::optional<LoadFigures> ParseLoadFigures(const std::string& output) {
  std::optional<LoadFigures> figures;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream stream(line);
    std::array<std::string, 4> words;
    for (std::string& word : words) stream >> word;
    const auto throughput = ParseFigure<double>(words[0]);
    const auto p99_ms = ParseFigure<double>(words[1]);
    const auto errors = ParseFigure<std::uint64_t>(words[2]);
    if (throughput && (p99_ms || words[1] == "-") && errors && words[3].empty()) {
      figures = LoadFigures{*throughput, p99_ms, *errors};
    }
  }
  return figures;
}

}  // namespace samerun::trial
