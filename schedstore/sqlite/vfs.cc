#include "schedstore/sqlite/vfs.h"

#include <sqlite3.h>

#include <cstring>
#include <new>

namespace samerun {
namespace {

struct Handle {
  sqlite3_file base;
  VfsBinding* binding;  // Null while the connection is being opened: the file reads as empty.
};

VfsBinding*& BindingOf(sqlite3_file* handle) { return reinterpret_cast<Handle*>(handle)->binding; }

// Exceptions must not pass through SQLite.
template <typename Action>
int Guarded(sqlite3_file* handle, Action action) {
  VfsBinding& binding = *BindingOf(handle);
  try {
    action(binding.file);
    return SQLITE_OK;
  } catch (...) {
    binding.error = std::current_exception();
    return SQLITE_IOERR;
  }
}

int Read(sqlite3_file* handle, void* out, int size, sqlite3_int64 offset) {
  if (BindingOf(handle) == nullptr ||
      static_cast<std::uint64_t>(offset) >= BindingOf(handle)->file.size()) {
    std::memset(out, 0, size);
    return SQLITE_IOERR_SHORT_READ;
  }
  return Guarded(handle, [&](AtomicFile& file) {
    file.Read(offset, std::span(static_cast<std::byte*>(out), size));
  });
}

int Write(sqlite3_file* handle, const void* bytes, int size, sqlite3_int64 offset) {
  if (size != kDatabasePageSize || offset % size != 0) return SQLITE_IOERR_WRITE;
  using Page = std::span<const std::byte, kDatabasePageSize>;
  return Guarded(handle, [&](AtomicFile& file) {
    file.Write(offset, Page(static_cast<const std::byte*>(bytes), size));
  });
}

int Truncate(sqlite3_file* handle, sqlite3_int64 size) {
  BindingOf(handle)->file.Resize(size);
  return SQLITE_OK;
}

int FileSize(sqlite3_file* handle, sqlite3_int64* size) {
  *size = static_cast<sqlite3_int64>(BindingOf(handle)->file.size());
  return SQLITE_OK;
}

template <typename... Args>
int Ignore(Args... /*unused*/) {
  return SQLITE_OK;
}

template <typename... Args>
int AnswerNo(Args... /*unused*/, int* answer) {
  *answer = 0;
  return SQLITE_OK;
}

sqlite3_io_methods MakeMethods() {
  sqlite3_io_methods methods = {};
  methods.iVersion = 1;
  methods.xRead = Read;
  methods.xWrite = Write;
  methods.xTruncate = Truncate;
  methods.xFileSize = FileSize;
  methods.xClose = Ignore;
  methods.xSync = methods.xLock = methods.xUnlock = Ignore;
  methods.xCheckReservedLock = AnswerNo<sqlite3_file*>;
  methods.xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; };
  methods.xSectorSize = [](sqlite3_file*) { return static_cast<int>(kDatabasePageSize); };
  methods.xDeviceCharacteristics = [](sqlite3_file*) { return 0; };
  return methods;
}

int Open(sqlite3_vfs* /*vfs*/, const char* /*name*/, sqlite3_file* handle, int flags,
         int* granted) {
  static const sqlite3_io_methods kMethods = MakeMethods();
  handle->pMethods = nullptr;
  if ((flags & SQLITE_OPEN_MAIN_DB) == 0) return SQLITE_CANTOPEN;
  handle->pMethods = &kMethods;
  BindingOf(handle) = nullptr;
  if (granted != nullptr) *granted = flags;
  return SQLITE_OK;
}

const char* RegisterVfs() {
  static sqlite3_vfs vfs = *sqlite3_vfs_find(nullptr);  // For time and randomness.
  vfs.zName = "samerun";
  vfs.szOsFile = sizeof(Handle);
  vfs.xOpen = Open;
  vfs.xDelete = Ignore;
  vfs.xAccess = AnswerNo<sqlite3_vfs*, const char*, int>;
  vfs.xFullPathname = [](sqlite3_vfs*, const char* name, int size, char* out) {
    sqlite3_snprintf(size, out, "%s", name);
    return SQLITE_OK;
  };
  sqlite3_vfs_register(&vfs, /*makeDflt=*/0);
  return vfs.zName;
}

}  // namespace

sqlite3* OpenConnection(VfsBinding& binding, Intent intent) {
  static const char* const kVfs = RegisterVfs();
  const int access = intent == Intent::kWrite ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
  sqlite3* connection = nullptr;
  if (sqlite3_open_v2("bound", &connection, access | SQLITE_OPEN_NOMUTEX, kVfs) != SQLITE_OK) {
    sqlite3_close(connection);
    throw std::bad_alloc();
  }
  sqlite3_file* handle = nullptr;
  sqlite3_file_control(connection, "main", SQLITE_FCNTL_FILE_POINTER, &handle);
  BindingOf(handle) = &binding;
  return connection;
}

}  // namespace samerun
