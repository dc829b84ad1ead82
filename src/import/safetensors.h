// The safetensors format, and how a Hugging Face model spreads its weights over such files.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "import/checkpoint.h"

namespace treadle::import {

constexpr std::string_view kShardIndexName = "model.safetensors.index.json";

// Reads the header, and checks that the tensors lie within the file and apart. An unknown dtype is kept by name.
std::vector<TensorInfo> read_safetensors(const Path& path);

// The file of each tensor, by an index. Every file is a .safetensors within the index's folder.
std::map<std::string, std::string> read_shard_index(const Path& path);

// Which of the files in a folder or repository hold the model: kShardIndexName alone, or else every shard, present or
// not. Second copies (consolidated.safetensors) and adapters are left out. Empty if there are no such weights.
std::vector<std::string> choose_weight_files(const std::vector<std::string>& names);

// Says what `source` holds in place of weights that can be read.
[[noreturn]] void fail_for_lack_of_weights(std::string_view source, const std::vector<std::string>& names);

}  // namespace treadle::import
