# For ./run remote, which checks spool against real servers.
add_executable(remote_copy EXCLUDE_FROM_ALL copy.cpp)
target_link_libraries(remote_copy PRIVATE spool::spool)
spool_set_warnings(remote_copy)
