cmake_minimum_required(VERSION 3.16)
project(cpu_debug CXX)

find_package(opkiln REQUIRED COMPONENTS ascendc)

add_executable(add_cpu main.cpp ../add_bfloat16/add_custom.cpp)
target_link_libraries(add_cpu PRIVATE opkiln::ascendc)
