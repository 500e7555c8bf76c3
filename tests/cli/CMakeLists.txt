if(NOT SPOOL_BUILD_CLI)
  return()
endif()

# Instrumented training takes minutes, so the sanitizers get the verbs that read foreign files.
set(sanitized_filter "--test-case=predict*,show*,a foreign*")
spool_add_tests(cli)
target_sources(test_cli PRIVATE ../io/support.cpp)
add_dependencies(test_cli spool_cli)
set_property(SOURCE command.cpp PROPERTY COMPILE_DEFINITIONS PROGRAM="$<TARGET_FILE:spool_cli>")
set_property(SOURCE stored_models.cpp PROPERTY COMPILE_DEFINITIONS
  STORED="${PROJECT_SOURCE_DIR}/tests/compatibility/stored/")
