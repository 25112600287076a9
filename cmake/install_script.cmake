# Installs an executable that exits with the result of `call`, after importing `main` from `module`.
function(install_script name destination module call)
  set(script "${PROJECT_BINARY_DIR}/scripts/${name}")
  # `colcon build --symlink-install` links to this file, so it needs the installed mode itself.
  file(GENERATE OUTPUT "${script}"
    CONTENT "#!/usr/bin/env python3\nfrom ${module} import main\n\nraise SystemExit(${call})\n"
    FILE_PERMISSIONS
      OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  install(PROGRAMS "${script}" DESTINATION "${destination}")
endfunction()
