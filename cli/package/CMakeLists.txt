include(GNUInstallDirs)

install(TARGETS samerun)
install(FILES completion.bash
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME samerun)
# Not in systemd's own folders: installing samerun must not change how any server runs.
install(DIRECTORY systemd DESTINATION ${CMAKE_INSTALL_DATADIR}/samerun)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC OPTIONAL)

# Made while installing, from the very executable that is installed.
set(manual ${CMAKE_CURRENT_BINARY_DIR}/samerun.1.gz)
install(CODE "execute_process(
  COMMAND \"${CMAKE_CURRENT_SOURCE_DIR}/manual.sh\" \"$<TARGET_FILE:samerun>\" COMMAND gzip -9n
  OUTPUT_FILE \"${manual}\" COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The samerun project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "deterministic execution of unmodified Linux programs")
set(CPACK_PACKAGE_DESCRIPTION "Runs, records and replays threaded programs and servers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS gdb)
include(CPack)
