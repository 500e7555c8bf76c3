# What the shared libraries export: all of spool:: outside spool::detail, and the names of
# spool::detail that are listed here. A class stands for its members, and a function for its
# overloads. The `exports` test says which line to add or remove.

# Declared in installed headers.
set(SPOOL_DETAIL_FOR_HEADERS
  BatchNormBase
  Batches
  InstanceNormBase
  Recurrent
  Step
  WeightAndBias
  add_hook
  align_loaders
  borrow
  can_hold
  check_holds
  check_same_data
  copy_of
  end_dlpack_export
  export_dlpack
  import_dlpack
  is_true
  last_op
  note_loader_position
  preprocessor_of
  record_many
  record_one
  refuse_moved_from
  run_checkpointed
  set_mode
  take_blocks
  to_string_with
  unshare
)

# What the optional libraries call besides.
set(SPOOL_DETAIL_FOR_COMPONENTS
  GeneratorScope
  accumulate_grad
  allocate
  called_op
  checksum_of
  cpu::parallel_for_erased
  io::Source
  io::check_path
  io::has_extension
  io::is_url
  io::one_line
  io::open_sink
  io::open_source
  io::shown
  io::shown_path
  is_dense
  members_of
  platform::cpu_quota
  refresh_view
  resize_axis_as_pillow
  streaming_backward
  wait_for
  wait_for_values
)

# What the benchmark and tests/support call besides, so that they run against the real library.
set(SPOOL_DETAIL_FOR_TOOLS
  alias
  cpu::OffThisCore
  cpu::cpu_instruction_set
  fusion::prepare_to_read
)

# The patterns are for mangled names, since a demangled template starts with its return type. GNU ld
# lets a global pattern override a local one, so these must match everything but "6detail".
set(scopes "[^6]" "6[^d]" "6d[^e]" "6de[^t]" "6det[^a]" "6deta[^i]" "6detai[^l]")
foreach(name IN LISTS SPOOL_DETAIL_FOR_HEADERS SPOOL_DETAIL_FOR_COMPONENTS SPOOL_DETAIL_FOR_TOOLS)
  string(REPLACE "::" ";" parts ${name})
  set(scope 6detail)
  foreach(part IN LISTS parts)
    string(LENGTH ${part} length)
    string(APPEND scope ${length}${part})
  endforeach()
  list(APPEND scopes ${scope})
endforeach()

set(patterns "")
foreach(scope IN LISTS scopes)
  # Functions and variables, members with const and ref qualifiers, and typeinfo and vtables.
  foreach(kind N N[KRO] NK[RO] T[ISV]N)
    string(APPEND patterns "    _Z${kind}5spool${scope}*;\n")
  endforeach()
endforeach()
if(SPOOL_SANITIZE)
  # UBSan checks the dynamic type of each object that libspool_distributed touches.
  string(APPEND patterns "    _ZTIN5spool*;\n")
endif()
# The names with C linkage start with spool_.
file(CONFIGURE OUTPUT exports.map
  CONTENT "{\n  global:\n    spool_*;\n${patterns}  local: *;\n};\n")

function(spool_limit_exports target)
  if(NOT BUILD_SHARED_LIBS)
    return()
  endif()
  target_link_options(${target} PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${PROJECT_BINARY_DIR}/exports.map)
  # A version script cannot export what a parent project's -fvisibility=hidden has hidden.
  if(NOT PROJECT_IS_TOP_LEVEL)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default)
  endif()
endfunction()
