# What lets other projects find an installed Keel.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Keel)
set_target_properties(keel_shared PROPERTIES EXPORT_NAME keel)
install(TARGETS keel_shared EXPORT Keel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS keel_cli keel_worker)
install(DIRECTORY include/keel TYPE INCLUDE)
install(EXPORT Keel NAMESPACE Keel:: FILE KeelConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(KeelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/KeelConfigVersion.cmake DESTINATION ${package_folder})

# The folders are relative to the file, so the tree may be installed anywhere and moved.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(keel_pkg_config name description libraries)
  file(GENERATE OUTPUT ${name}.pc CONTENT "libdir=\${pcfiledir}/..
includedir=\${pcfiledir}/${headers}

Name: ${name}
Description: ${description}
Version: ${PROJECT_VERSION}
Cflags: -I\${includedir}
Libs: -L\${libdir} ${libraries}
")
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
keel_pkg_config(keel "An inference runtime for vision models" -lkeel)
if(TARGET keel_vision)
  set_target_properties(keel_vision PROPERTIES EXPORT_NAME vision)
  install(TARGETS keel_vision EXPORT Keel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  keel_pkg_config(keel-vision "Keel's pipelines from images to answers" "-lkeel_vision -lkeel")
endif()
