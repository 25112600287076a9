cmake_minimum_required(VERSION 3.21)
project(mmloc_ros)

option(INTERFACES_ONLY "Build only the interfaces; setup.py packages the rest." OFF)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES std_msgs)
include(cmake/wheel_includes.cmake)

if(NOT INTERFACES_ONLY)
  # The generated messages already make a Python package of this name, so the code is installed into it.
  set(package "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}")
  file(GLOB layers CONFIGURE_DEPENDS mmloc_ros/*/__init__.py)
  list(TRANSFORM layers REPLACE "/__init__.py$" "")
  install(DIRECTORY ${layers} DESTINATION "${package}" PATTERN "__pycache__" EXCLUDE)
  # This replaces the generated, empty __init__.py, so it must follow rosidl_generate_interfaces.
  install(FILES mmloc_ros/__init__.py mmloc_ros/py.typed DESTINATION "${package}")
  install(DIRECTORY config msg rviz DESTINATION "${package}/share")
  install(DIRECTORY config launch rviz DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)

  include(cmake/install_script.cmake)
  install_script(mmloc bin mmloc_ros.cli.main "main()")
  file(GLOB nodes CONFIGURE_DEPENDS mmloc_ros/ros/nodes/[a-z]*.py)
  foreach(source ${nodes})
    get_filename_component(node "${source}" NAME_WE)
    install_script(${node} lib/${PROJECT_NAME} mmloc_ros.ros.__main__ "main('${node}')")
  endforeach()
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
