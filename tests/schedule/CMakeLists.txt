treadle_test(schedule_test treadle_test_runners)
# Lavapipe would spend most of the time optimising kernels that run once.
set_tests_properties(schedule_test PROPERTIES ENVIRONMENT GALLIVM_PERF=nopt)
