spool_add_tests(cuda_loading)

# Has the test know the file of `target` as the macro `name`.
function(spool_name_backend name target)
  add_dependencies(test_cuda_loading ${target})
  target_compile_definitions(test_cuda_loading PRIVATE ${name}="$<TARGET_FILE:${target}>")
endfunction()

function(spool_add_fake_backend target type)
  add_library(${target} ${type} fakes/backend.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/include)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 SKIP_BUILD_RPATH ON)
  spool_set_warnings(${target})
endfunction()

spool_name_backend(EMULATION spool_cuda_emulation)
foreach(fault EMPTY STALE UNRESOLVED DEPENDENT)
  string(TOLOWER spool_fake_${fault} target)
  spool_add_fake_backend(${target} MODULE)
  target_compile_definitions(${target} PRIVATE ${fault})
  spool_name_backend(${fault} ${target})
endforeach()

# With no run path, this is not found.
spool_add_fake_backend(spool_fake_dependency SHARED)
target_link_libraries(spool_fake_dependent PRIVATE spool_fake_dependency)
target_link_options(spool_fake_dependent PRIVATE LINKER:--no-as-needed)
