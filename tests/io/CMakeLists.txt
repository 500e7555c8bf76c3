spool_add_tests(io csv table preprocess)
target_link_libraries(test_io PRIVATE ZLIB::ZLIB)
set(torch_fixtures "${PROJECT_SOURCE_DIR}/tests/fixtures/torch_files.safetensors")
target_compile_definitions(test_io PRIVATE TORCH_FIXTURES="${torch_fixtures}")
# conda-forge has no archive of it.
if(NOT SPOOL_pugixml_LIBRARY MATCHES "[.]a$")
  set_source_files_properties(startup_test.cpp PROPERTIES COMPILE_DEFINITIONS PUGIXML_IS_SHARED)
endif()

add_subdirectory(fs)
add_subdirectory(servers)
