# spool::image, which is left out where libjpeg-turbo or libspng is missing.

include(dependencies.cmake)
if(NOT spool_image_FOUND)
  return()
endif()

spool_add_component(image color.cpp files.cpp folder.cpp geometry.cpp grid.cpp jpeg.cpp
  orientation.cpp png.cpp resize.cpp)
target_link_libraries(spool_image PRIVATE JPEG::JPEG spool::spng ZLIB::ZLIB)
