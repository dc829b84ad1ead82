// Records as JSON, which `tune --export` writes and the files of tuning/ hold.
#pragma once

#include <string_view>

#include "tune/records/record.h"

namespace treadle::records {

std::string format_records(const Records& records);
// `source` names the text in errors.
Records parse_records(std::string_view text, std::string_view source);

// Those of tuning/, which are built into the program.
const std::vector<Winner>& shipped_winners();

}  // namespace treadle::records
