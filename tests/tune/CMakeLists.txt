treadle_test(tune_test treadle_tune)
