add_test(NAME cli
  COMMAND ${KEEL_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(cli PROPERTIES ENVIRONMENT KEEL_BIN=$<TARGET_FILE:keel_cli> COST 1000)
