# find_package(ucx) defines the targets ucx::ucp, ucx::uct and ucx::ucs.

get_filename_component(_ucx_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(UCX_INCLUDE_DIRS "${_ucx_prefix}/include")
# A folder, as in upstream's package.
set(UCX_LIBRARIES "${_ucx_prefix}/lib")

foreach(_ucx_name ucs uct ucp)
  if(NOT TARGET ucx::${_ucx_name})
    add_library(ucx::${_ucx_name} SHARED IMPORTED)
    set_target_properties(ucx::${_ucx_name} PROPERTIES
      IMPORTED_LOCATION "${UCX_LIBRARIES}/lib${_ucx_name}.so"
      IMPORTED_SONAME "lib${_ucx_name}.so.0"
      INTERFACE_INCLUDE_DIRECTORIES "${UCX_INCLUDE_DIRS}")
    # The inline functions and status strings of UCP and UCT come from libucs.
    if(NOT _ucx_name STREQUAL "ucs")
      set_target_properties(ucx::${_ucx_name} PROPERTIES INTERFACE_LINK_LIBRARIES ucx::ucs)
    endif()
  endif()
endforeach()

unset(_ucx_name)
unset(_ucx_prefix)
