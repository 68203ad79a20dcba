// A book's rows in a store. To keep something more for each book, add a table whose `book` column
// cascades from `books` to those of a new version, and a step each to ReadBook and MergeIntoBook.
#pragma once

#include <vector>

#include "schedstore/format/book.h"
#include "schedstore/sqlite/database.h"
#include "schedstore/store.h"

namespace samerun {

extern const FileFormat kStoreFormat;

// Every book with only its program and modules, least recently used first.
std::vector<Store::Entry> ReadBookHeads(Database& db);

// Fills in the rest of a head.
void ReadBook(Database& db, Store::Entry& entry);

// Makes room if the store has kMaxBooks already.
BookId StartBook(Database& db, const ModuleRecord& program);
void DropBook(Database& db, BookId book);

enum class MergeSource { kRun, kStore };  // As for Store::Merge and Store::Import.
void MergeIntoBook(Database& db, BookId book, const Book& delta, MergeSource source);

// From every book.
void DropGuard(Database& db, const Guard& guard);
void ReplaceEdges(Database& db, BookId book, const std::vector<Edge>& edges);

}  // namespace samerun
