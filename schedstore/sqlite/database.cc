#include "schedstore/sqlite/database.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <new>
#include <set>

namespace samerun {
namespace {

constexpr int kMaxCellBytes = 4 << 20;
constexpr std::size_t kMaxSchemaEntries = 256;

}  // namespace

Rows::~Rows() { sqlite3_reset(statement_); }

bool Rows::Next() {
  const int result = sqlite3_step(statement_);
  if (result != SQLITE_ROW && result != SQLITE_DONE) db_.Check(result);
  return result == SQLITE_ROW;
}

void Rows::BindInteger(int index, std::uint64_t value) {
  db_.Check(sqlite3_bind_int64(statement_, index, static_cast<sqlite3_int64>(value)));
}

// A null pointer would bind NULL.
void Rows::Bind(int index, std::string_view text) {
  db_.Check(sqlite3_bind_text64(statement_, index, text.empty() ? "" : text.data(), text.size(),
                                SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Rows::Bind(int index, std::span<const std::byte> blob) {
  db_.Check(blob.empty() ? sqlite3_bind_zeroblob(statement_, index, 0)
                         : sqlite3_bind_blob64(statement_, index, blob.data(), blob.size(),
                                               SQLITE_TRANSIENT));
}

std::uint64_t Rows::Integer(int column, std::uint64_t max) const {
  sqlite3_value* cell = sqlite3_column_value(statement_, column);
  if (sqlite3_value_type(cell) != SQLITE_INTEGER) FailColumn(column);
  const auto value = static_cast<std::uint64_t>(sqlite3_value_int64(cell));
  if (value > max) FailColumn(column);
  return value;
}

std::string Rows::Text(int column) const {
  if (sqlite3_column_type(statement_, column) != SQLITE_TEXT) FailColumn(column);
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  if (text == nullptr) throw std::bad_alloc();
  return {text, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

std::span<const std::byte> Rows::Blob(int column) const {
  if (sqlite3_column_type(statement_, column) != SQLITE_BLOB) FailColumn(column);
  const auto* bytes = static_cast<const std::byte*>(sqlite3_column_blob(statement_, column));
  return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

void Rows::FailColumn(int column) const {
  db_.FailDamaged(
      fmt::format("column '{}' holds an invalid value", sqlite3_column_name(statement_, column)));
}

void Database::Closer::operator()(sqlite3* connection) const { sqlite3_close(connection); }
void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Database::Database(AtomicFile& file) : binding_{file, nullptr} {}

// Delegating makes the destructor run if this throws.
Database::Database(AtomicFile& file, Intent intent) : Database(file) {
  file.Refresh(intent);
  connection_.reset(OpenConnection(binding_, intent));
  Harden();
  Execute("PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON");
  if (intent == Intent::kWrite) Execute("PRAGMA journal_mode = MEMORY; PRAGMA foreign_keys = ON");
  Execute("BEGIN");
  blank_ = file.size() <= kDatabasePageSize;
  if (!blank_) CheckTables();
  if (intent != Intent::kWrite) return;
  if (blank_) CreateTables();
  Migrate();
}

Database::~Database() {
  statements_.clear();
  connection_.reset();
  binding_.file.Discard();
}

// Nothing in the file's schema may run, and no value in it may be huge.
void Database::Harden() {
  sqlite3* connection = connection_.get();
  sqlite3_db_config(connection, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  for (const int feature : {SQLITE_DBCONFIG_TRUSTED_SCHEMA, SQLITE_DBCONFIG_ENABLE_TRIGGER,
                            SQLITE_DBCONFIG_ENABLE_VIEW}) {
    sqlite3_db_config(connection, feature, 0, nullptr);
  }
  sqlite3_drop_modules(connection, nullptr);
  sqlite3_limit(connection, SQLITE_LIMIT_LENGTH, kMaxCellBytes);
  sqlite3_limit(connection, SQLITE_LIMIT_SQL_LENGTH, 4096);
  sqlite3_limit(connection, SQLITE_LIMIT_COLUMN, 64);
  sqlite3_limit(connection, SQLITE_LIMIT_EXPR_DEPTH, 32);
}

void Database::CreateTables() {
  const FileFormat& format = binding_.file.format();
  if (binding_.file.size() == 0) {
    // The header goes first and alone, in one write, so that the file is recognizable at all times.
    Execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                        format.application_id, format.version));
    Commit(Survives::kKill);
  }
  for (const std::string_view table : format.tables) Execute(std::string(table));
  blank_ = false;
  version_ = 1;
}

// This is part of the writer's transaction, so it takes effect with that or not at all.
void Database::Migrate() {
  const FileFormat& format = binding_.file.format();
  if (version_ == format.version) return;
  for (const AddedTable& table : format.added_tables) {
    if (table.version > version_) Execute(std::string(table.sql));
  }
  Execute(fmt::format("PRAGMA user_version = {}", format.version));
  version_ = format.version;
}

// Further tables are left alone, so that a later release can add some.
void Database::CheckTables() {
  const auto& tables = binding_.file.format().tables;
  std::set<std::string_view> missing(tables.begin(), tables.end());
  version_ = Number("PRAGMA user_version");
  for (const AddedTable& table : binding_.file.format().added_tables) {
    if (table.version <= version_) missing.insert(table.sql);
  }
  Rows rows = Query("SELECT type, coalesce(sql, '') FROM sqlite_schema");
  for (std::size_t count = 0; rows.Next(); ++count) {
    if (rows.Text(0) != "table" || count == kMaxSchemaEntries) {
      FailDamaged("its schema holds more than the format allows");
    }
    missing.erase(rows.Text(1));
  }
  if (!missing.empty()) FailDamaged("a table is missing or altered");
}

void Database::Commit(Survives survives) {
  Run("COMMIT");
  binding_.file.Publish(survives);
  Run("BEGIN");
}

void Database::CompactAndCommit() {
  Execute("COMMIT; VACUUM; BEGIN");
  Commit(Survives::kPowerLoss);
}

std::uint64_t Database::LastInsertedId() const {
  return sqlite3_last_insert_rowid(connection_.get());
}

int Database::Changes() const { return sqlite3_changes(connection_.get()); }

void Database::Execute(const std::string& sql) {
  Check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

sqlite3_stmt* Database::Prepare(const char* sql) {
  auto& statement = statements_[sql];
  if (!statement) {
    sqlite3_stmt* prepared = nullptr;
    Check(sqlite3_prepare_v2(connection_.get(), sql, -1, &prepared, nullptr));
    statement.reset(prepared);
  }
  return statement.get();
}

// Our statements are fixed and the tables are known, so any other failure lies in the content.
// SQLite's detailed message could quote that content.
void Database::Check(int result) {
  if (result == SQLITE_OK) return;
  if (binding_.error) std::rethrow_exception(binding_.error);
  FailDamaged(sqlite3_errstr(result));
}

}  // namespace samerun
