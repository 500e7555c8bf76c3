# Part of check.cmake: builds and runs copies of projects/ against the package in ${WORK}/prefix.

file(COPY ${SOURCE}/projects DESTINATION ${WORK})
foreach(project trainer custom_op)
  set(folder ${WORK}/projects/${project})
  run(${CMAKE_COMMAND} -S ${folder} -B ${folder}/build -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${WORK}/prefix
    "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror")
  run(${CMAKE_COMMAND} --build ${folder}/build)
endforeach()

run(${CMAKE_CTEST_COMMAND} --test-dir ${WORK}/projects/custom_op/build --output-on-failure
  --no-tests=error)

# Runs the trainer in the folder `name`. What it prints must match `expected`.
function(train name steps expected)
  file(MAKE_DIRECTORY ${WORK}/${name})
  execute_process(COMMAND ${WORK}/projects/trainer/build/train ${steps}
    WORKING_DIRECTORY ${WORK}/${name} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output MATCHES "${expected}")
    message(FATAL_ERROR "the trainer printed '${output}', which does not match '${expected}'")
  endif()
endfunction()

train(uninterrupted 600 "^test accuracy (0\\.9|1\n)")
train(resumed 130 "^test accuracy")
train(resumed 600 "^resumed at step 130\n")
run(${CMAKE_COMMAND} -E compare_files
  ${WORK}/uninterrupted/checkpoint.safetensors ${WORK}/resumed/checkpoint.safetensors)
if(NOT EXISTS ${WORK}/resumed/loss_from_130.svg)
  message(FATAL_ERROR "the resumed trainer wrote no loss curve")
endif()
