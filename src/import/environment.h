#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

namespace treadle::import {

// The value of the first of these environment variables that has one; empty if none does.
inline std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

}  // namespace treadle::import
