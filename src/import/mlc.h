// MLC's weight folders: mlc-chat-config.json, an index of tensors, and shards of raw bytes.
#pragma once

#include "import/checkpoint.h"

namespace treadle::import {

inline constexpr const char* kMlcConfigName = "mlc-chat-config.json";

// Whether a folder or repository with these files is one.
bool is_mlc(const std::vector<std::string>& names);
// The index among them; empty if there is none.
std::string mlc_index_name(const std::vector<std::string>& names);

// What config.json would hold. Refuses by name all but Llama in q4f16_1.
Json mlc_settings(const Json& chat, const Path& source);

// Each `file` is relative to the index's folder, and stays in it.
std::vector<TensorInfo> read_mlc_index(const Path& path);
// Fills in the tensors, with the fused ones taken apart. The configuration comes first.
void read_mlc_weights(Checkpoint& checkpoint, const std::vector<std::string>& names);

}  // namespace treadle::import
