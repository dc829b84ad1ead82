treadle_library(treadle_ops USES treadle_ir)
