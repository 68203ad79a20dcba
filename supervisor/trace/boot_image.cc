#include "supervisor/trace/boot_image.h"

#include <dlfcn.h>
#include <elf.h>
#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

// Every process on this kernel has the same vDSO.
std::uint64_t ClockFunctionOffset() {
  void* vdso = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* function = vdso != nullptr ? dlsym(vdso, "__vdso_clock_gettime") : nullptr;
  return function != nullptr
             ? reinterpret_cast<std::uint64_t>(function) - getauxval(AT_SYSINFO_EHDR)
             : 0;
}

// Returns the vDSO's address.
std::uint64_t HideVdso(Tracee& tracee, std::uint64_t stack_pointer, std::uint64_t stack_end) {
  std::vector<std::uint64_t> words((stack_end - stack_pointer) / sizeof(std::uint64_t));
  tracee.Read(stack_pointer, std::as_writable_bytes(std::span(words)));
  // The count of arguments, the arguments, the environment, then pairs of type and value.
  std::size_t at = std::min(words.at(0) + 2, words.size());
  at = std::find(words.begin() + static_cast<long>(at), words.end(), 0) - words.begin() + 1;
  for (; at + 1 < words.size() && words[at] != AT_NULL; at += 2) {
    if (words[at] != AT_SYSINFO_EHDR) continue;
    tracee.Store(TraceePtr<Elf64_auxv_t>{stack_pointer + at * sizeof(std::uint64_t)},
                 {AT_IGNORE, {0}});
    return words[at + 1];
  }
  return 0;
}

}  // namespace

void DescribeBootImage(Tracee& tracee, Control& control, const IdentifyFile& identify) {
  static const std::uint64_t clock_offset = ClockFunctionOffset();
  const Registers registers(tracee);
  const std::string folder = fmt::format("/proc/{}/", tracee.pid());
  struct stat program {};
  stat((folder + "exe").c_str(), &program);

  BootImage& image = control.boot;
  image.entry = registers.pc();
  image.stack_pointer = registers.stack_pointer();
  image.mappings.Truncate(0);
  std::map<std::string, std::uint32_t> files;
  for (const MapsEntry& entry : tracee.Maps()) {
    if (entry.path == "[vsyscall]") continue;
    BootMapping mapping{entry.start,
                        entry.end,
                        entry.offset,
                        static_cast<std::uint32_t>(entry.protection),
                        0,
                        BootMapping::kImage,
                        0};
    if (entry.path == "[stack]") {
      mapping.kind = BootMapping::kStack;
      const std::uint64_t vdso = HideVdso(tracee, image.stack_pointer, entry.end);
      control.clock_function = vdso != 0 && clock_offset != 0 ? vdso + clock_offset : 0;
    } else if (entry.path.starts_with("[v")) {
      mapping.kind = BootMapping::kKernel;
    } else if (entry.inode != 0) {
      const auto [file, is_new] = files.emplace(entry.path, 0);
      // The program may have no name any more; only its interpreter is opened by name.
      const bool is_program = entry.inode == program.st_ino;
      if (is_new) file->second = identify(is_program ? folder + "exe" : entry.path, entry.path);
      mapping.file = file->second;
    }
    image.mappings.PushBack(mapping);
  }
}

}  // namespace samerun
