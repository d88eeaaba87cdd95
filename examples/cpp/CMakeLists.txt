cmake_minimum_required(VERSION 3.18)
project(piddpm_example CXX)

find_package(onnxruntime REQUIRED)

add_executable(restore restore.cpp)
target_compile_features(restore PRIVATE cxx_std_17)
target_link_libraries(restore PRIVATE onnxruntime::onnxruntime)
# conda-forge keeps the headers deeper than its own CMake package says.
find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
target_include_directories(restore PRIVATE ${ONNXRUNTIME_HEADERS})
# It also comes with a newer C++ library than the system's, which has to be found first.
target_link_directories(restore PRIVATE $<TARGET_FILE_DIR:onnxruntime::onnxruntime>)
