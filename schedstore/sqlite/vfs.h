// Puts SQLite on top of an AtomicFile.
#pragma once

#include <exception>

#include "schedstore/sqlite/atomic_file.h"

struct sqlite3;

namespace samerun {

struct VfsBinding {
  AtomicFile& file;
  std::exception_ptr error;  // What lies behind the last SQLITE_IOERR.
};

// A connection that reaches no file but the bound one. It neither locks nor syncs, and it must
// keep its journal and temporary tables in memory. The caller closes it.
sqlite3* OpenConnection(VfsBinding& binding, Intent intent);

}  // namespace samerun
