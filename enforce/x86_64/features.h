// The CPU features that a guest may see, and that a replay then needs.
#pragma once

#include <array>
#include <cstdint>

namespace samerun {

using CpuidResult = std::array<std::uint32_t, 4>;  // eax, ebx, ecx, edx.

struct CpuFeature {
  enum Level : std::uint8_t {
    kV3,      // Part of x86-64-v3.
    kLater,   // Hidden by --portable.
    kHidden,  // Always: its results depend on timing, or contexts do not save its registers.
  };
  const char* name;
  std::uint32_t leaf;
  std::uint32_t subleaf;
  std::uint8_t word;
  std::uint8_t bit;
  Level level;
};

// Only features that bring instructions for user code.
inline constexpr CpuFeature kCpuFeatures[] = {
    {"sse3", 1, 0, 2, 0, CpuFeature::kV3},
    {"pclmulqdq", 1, 0, 2, 1, CpuFeature::kLater},
    {"ssse3", 1, 0, 2, 9, CpuFeature::kV3},
    {"fma", 1, 0, 2, 12, CpuFeature::kV3},
    {"cx16", 1, 0, 2, 13, CpuFeature::kV3},
    {"sse4.1", 1, 0, 2, 19, CpuFeature::kV3},
    {"sse4.2", 1, 0, 2, 20, CpuFeature::kV3},
    {"movbe", 1, 0, 2, 22, CpuFeature::kV3},
    {"popcnt", 1, 0, 2, 23, CpuFeature::kV3},
    {"aes", 1, 0, 2, 25, CpuFeature::kLater},
    {"avx", 1, 0, 2, 28, CpuFeature::kV3},
    {"f16c", 1, 0, 2, 29, CpuFeature::kV3},
    {"bmi1", 7, 0, 1, 3, CpuFeature::kV3},
    {"hle", 7, 0, 1, 4, CpuFeature::kHidden},
    {"avx2", 7, 0, 1, 5, CpuFeature::kV3},
    {"bmi2", 7, 0, 1, 8, CpuFeature::kV3},
    {"rtm", 7, 0, 1, 11, CpuFeature::kHidden},
    {"mpx", 7, 0, 1, 14, CpuFeature::kHidden},
    {"avx512f", 7, 0, 1, 16, CpuFeature::kLater},
    {"avx512dq", 7, 0, 1, 17, CpuFeature::kLater},
    {"adx", 7, 0, 1, 19, CpuFeature::kLater},
    {"avx512ifma", 7, 0, 1, 21, CpuFeature::kLater},
    {"clflushopt", 7, 0, 1, 23, CpuFeature::kLater},
    {"clwb", 7, 0, 1, 24, CpuFeature::kLater},
    {"avx512cd", 7, 0, 1, 28, CpuFeature::kLater},
    {"sha", 7, 0, 1, 29, CpuFeature::kLater},
    {"avx512bw", 7, 0, 1, 30, CpuFeature::kLater},
    {"avx512vl", 7, 0, 1, 31, CpuFeature::kLater},
    {"avx512vbmi", 7, 0, 2, 1, CpuFeature::kLater},
    {"pku", 7, 0, 2, 3, CpuFeature::kHidden},
    {"ospke", 7, 0, 2, 4, CpuFeature::kHidden},
    {"waitpkg", 7, 0, 2, 5, CpuFeature::kHidden},
    {"avx512vbmi2", 7, 0, 2, 6, CpuFeature::kLater},
    {"shstk", 7, 0, 2, 7, CpuFeature::kHidden},
    {"gfni", 7, 0, 2, 8, CpuFeature::kLater},
    {"vaes", 7, 0, 2, 9, CpuFeature::kLater},
    {"vpclmulqdq", 7, 0, 2, 10, CpuFeature::kLater},
    {"avx512vnni", 7, 0, 2, 11, CpuFeature::kLater},
    {"avx512bitalg", 7, 0, 2, 12, CpuFeature::kLater},
    {"avx512vpopcntdq", 7, 0, 2, 14, CpuFeature::kLater},
    {"movdiri", 7, 0, 2, 27, CpuFeature::kLater},
    {"movdir64b", 7, 0, 2, 28, CpuFeature::kLater},
    {"avx512vp2intersect", 7, 0, 3, 8, CpuFeature::kLater},
    {"serialize", 7, 0, 3, 14, CpuFeature::kLater},
    {"amx-bf16", 7, 0, 3, 22, CpuFeature::kHidden},
    {"avx512fp16", 7, 0, 3, 23, CpuFeature::kLater},
    {"amx-tile", 7, 0, 3, 24, CpuFeature::kHidden},
    {"amx-int8", 7, 0, 3, 25, CpuFeature::kHidden},
    {"avx-vnni", 7, 1, 0, 4, CpuFeature::kLater},
    {"avx512bf16", 7, 1, 0, 5, CpuFeature::kLater},
    {"avx10", 7, 1, 3, 19, CpuFeature::kHidden},
    {"apx", 7, 1, 3, 21, CpuFeature::kHidden},
    // These leave in memory which registers the CPU believes to be in use.
    {"xsaveopt", 13, 1, 0, 0, CpuFeature::kHidden},
    {"xsavec", 13, 1, 0, 1, CpuFeature::kHidden},
    {"xgetbv1", 13, 1, 0, 2, CpuFeature::kHidden},
    {"lzcnt", 0x80000001, 0, 2, 5, CpuFeature::kV3},
    {"sse4a", 0x80000001, 0, 2, 6, CpuFeature::kLater},
    {"xop", 0x80000001, 0, 2, 11, CpuFeature::kLater},
    {"fma4", 0x80000001, 0, 2, 16, CpuFeature::kLater},
    {"mwaitx", 0x80000001, 0, 2, 29, CpuFeature::kHidden},
    {"clzero", 0x80000008, 0, 1, 0, CpuFeature::kHidden},
    {"rdpru", 0x80000008, 0, 1, 4, CpuFeature::kHidden},
};

constexpr bool IsHidden(const CpuFeature& feature, bool portable) {
  return feature.level == CpuFeature::kHidden || (portable && feature.level == CpuFeature::kLater);
}

constexpr void HideFeatures(std::uint32_t leaf, std::uint32_t subleaf, bool portable,
                            CpuidResult& result) {
  const bool has_subleaves = leaf == 7 || leaf == 13;
  for (const CpuFeature& feature : kCpuFeatures) {
    if (feature.leaf == leaf && (!has_subleaves || feature.subleaf == subleaf) &&
        IsHidden(feature, portable)) {
      result[feature.word] &= ~(1U << feature.bit);
    }
  }
}

}  // namespace samerun
