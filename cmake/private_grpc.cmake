# Installs the libraries that the binary takes from OPKILN_GRPC_PREFIX, where only it finds them.
# `pip install --target` would drop them from lib.
set(private_libraries libexec/opkiln)
set_target_properties(opkiln PROPERTIES INSTALL_RPATH $ORIGIN/../${private_libraries})
# Unlike a RUNPATH, an RPATH holds for the libraries' own libraries, and outranks LD_LIBRARY_PATH.
target_link_options(opkiln PRIVATE LINKER:--disable-new-dtags)
install(TARGETS opkiln COMPONENT server
        RUNTIME_DEPENDENCIES POST_INCLUDE_REGEXES ^${OPKILN_GRPC_PREFIX}/ POST_EXCLUDE_REGEXES .
        LIBRARY DESTINATION ${private_libraries} COMPONENT server)
install(DIRECTORY ${OPKILN_GRPC_PREFIX}/share/licenses DESTINATION ${private_libraries} OPTIONAL
        COMPONENT server)
