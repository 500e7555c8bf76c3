spool_add_tests(compatibility)
target_compile_definitions(test_compatibility PRIVATE STORED="${CMAKE_CURRENT_SOURCE_DIR}/stored/")
