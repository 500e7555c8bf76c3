spool_add_tests(fs)
spool_use_internals(fs)
target_sources(test_fs PRIVATE ../support.cpp)
target_compile_definitions(test_fs PRIVATE TORCH_FIXTURES="${torch_fixtures}")
