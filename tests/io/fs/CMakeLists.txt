spool_add_tests(fs)
spool_use_internals(fs)
target_sources(test_fs PRIVATE ../support.cpp)
