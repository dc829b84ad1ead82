treadle_test(ir_test treadle_ir)
