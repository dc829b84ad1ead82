// A user's records, in SQLite. Several processes may use one file at once.
#pragma once

#include <memory>

#include "support/files.h"
#include "tune/records/record.h"

struct sqlite3;

namespace treadle::records {

class Database {
 public:
  // Makes the file if there is none. Throws if it is damaged, or is of a newer version.
  explicit Database(const Path& file);

  // All or nothing. A winner replaces that of its kernel and scope, and a trial that is already there is skipped.
  void add(const Records& records);
  // Oldest first.
  std::vector<Winner> winners() const;
  // Of every kernel, if none is given.
  std::vector<Trial> trials(const std::string& kernel = "") const;

 private:
  class Statement;

  void check(int status) const;
  void execute(const char* sql) const;
  template <typename Record>
  std::vector<Record> select(const std::string& table, const std::string& kernel) const;
  template <typename Record>
  void insert(const std::string& verb, const std::vector<Record>& records);

  Path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace treadle::records
