treadle_library(treadle_compiler USES treadle_models treadle_relax_passes treadle_schedule treadle_lower
                treadle_codegen_llvm treadle_codegen_spirv treadle_runtime_core treadle_records)
set_source_files_properties(model.cpp winners.cpp PROPERTIES COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")
# The compile cache is keyed by it.
target_link_options(treadle_compiler INTERFACE LINKER:--build-id)
