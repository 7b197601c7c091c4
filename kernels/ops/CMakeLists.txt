# Each file is a family of operators, or what several share.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
opkiln_library(ops SOURCES ${sources} PUBLIC opkiln_dsl absl::flat_hash_map)
