# spool::tokenizer, which is left out where there is no PCRE2 or no utf8proc.

include(dependencies.cmake)
if(NOT spool_tokenizer_FOUND)
  return()
endif()

spool_add_component(tokenizer added_tokens.cpp decoders.cpp json.cpp models.cpp normalizers.cpp
  oniguruma.cpp post_processing.cpp pre_tokenizers.cpp regex.cpp tokenizer.cpp unicode.cpp)
# Optimising nlohmann/json fully costs seconds in each build, and a file is parsed once.
set_source_files_properties(json.cpp PROPERTIES COMPILE_OPTIONS -Og)
target_link_libraries(spool_tokenizer PRIVATE spool::pcre2-8 spool::utf8proc)
target_include_directories(spool_tokenizer SYSTEM PRIVATE ${SPOOL_json_INCLUDE_DIR})
