# castnet_add_model(<name> <model> [TARGET <triple>] [CPU <processor>] [OPTIONS <flag>...] [DEPENDS <file>...])
#
# Compiles <model> into the static library <name>. What links it can include "<name>.h", whose symbols begin with
# <name>, so that must be a C identifier.
#
#   TARGET   The triple. The default is CASTNET_TARGET, or else the system that CMake is building for.
#   CPU      As `--cpu`. The default is CASTNET_CPU, or else every level that the code can choose between as it runs.
#   OPTIONS  More flags for `castnet compile`, which runs in the current source folder.
#   DEPENDS  More files whose change compiles the model again. The model, the files beside it whose names begin with its
#            own (such as model.onnx.data) and castnet itself always do.
#
# castnet is looked for on the PATH, unless CASTNET_EXECUTABLE names it.

include_guard(GLOBAL)
cmake_policy(VERSION 3.20...3.25)

# A language that this folder has enabled. A library needs one, for its archiver, even if it has nothing to compile.
function(_castnet_language result)
    get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
    list(REMOVE_ITEM languages NONE RC)
    foreach(language C CXX ${languages})
        if(CMAKE_${language}_COMPILER_LOADED)
            set(${result} ${language} PARENT_SCOPE)
            return()
        endif()
    endforeach()
    message(FATAL_ERROR "castnet_add_model needs a language such as C or CXX: name one in project().")
endfunction()

function(_castnet_default_triple result language)
    set(system "")
    set(processor "${CMAKE_SYSTEM_PROCESSOR}")
    if(APPLE AND CMAKE_OSX_ARCHITECTURES)
        set(processor "${CMAKE_OSX_ARCHITECTURES}")
    elseif(MSVC)
        set(processor "${CMAKE_${language}_COMPILER_ARCHITECTURE_ID}")
    endif()
    string(TOLOWER "${processor}" processor)
    string(REGEX REPLACE "^(amd64|x64)$" "x86_64" processor "${processor}")
    string(REGEX REPLACE "^arm64$" "aarch64" processor "${processor}")
    string(REGEX REPLACE "^riscv64$" "riscv64gc" processor "${processor}")

    if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
        set(system unknown-linux-gnu)
    elseif(CMAKE_SYSTEM_NAME STREQUAL "Darwin")
        set(system apple-darwin)
    elseif(MSVC)
        set(system pc-windows-msvc)
    elseif(CMAKE_SYSTEM_NAME STREQUAL "Windows")
        set(system pc-windows-gnu)
    elseif(CMAKE_SYSTEM_NAME MATCHES "^(CYGWIN|MSYS)")
        set(system pc-cygwin)
    elseif(CMAKE_SYSTEM_NAME MATCHES "^Generic")
        set(system unknown-none-elf)
    endif()

    if(NOT system OR NOT processor MATCHES "^(x86_64|aarch64|riscv64gc)$" OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
        message(FATAL_ERROR "castnet has no default triple for ${CMAKE_SYSTEM_NAME} on \"${processor}\". It supports "
            "64-bit x86_64, aarch64 and riscv64: set CASTNET_TARGET to a triple such as aarch64-unknown-none.")
    endif()
    set(${result} "${processor}-${system}" PARENT_SCOPE)
endfunction()

function(castnet_add_model name model)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "TARGET;CPU" "OPTIONS;DEPENDS")
    if(arg_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "castnet_add_model: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
    endif()
    find_program(CASTNET_EXECUTABLE castnet REQUIRED NO_CMAKE_FIND_ROOT_PATH DOC "The castnet compiler")
    _castnet_language(language)

    foreach(setting TARGET CPU)
        if(NOT arg_${setting})
            set(arg_${setting} "${CASTNET_${setting}}")
        endif()
    endforeach()
    if(NOT arg_TARGET)
        _castnet_default_triple(arg_TARGET ${language})
    endif()
    if(arg_CPU)
        list(APPEND arg_OPTIONS --cpu "${arg_CPU}")
    endif()

    cmake_path(ABSOLUTE_PATH model NORMALIZE)
    file(GLOB external_data "${model}?*")
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/castnet/${name}")
    set(object "${folder}/${name}.o")
    add_custom_command(
        OUTPUT "${object}" "${folder}/${name}.h"
        COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
        COMMAND "${CASTNET_EXECUTABLE}" compile "${model}" --name "${name}" --target "${arg_TARGET}" ${arg_OPTIONS}
            -o "${object}"
        DEPENDS "${model}" ${external_data} "${CASTNET_EXECUTABLE}" ${arg_DEPENDS}
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        COMMENT "Compiling the model ${name} for ${arg_TARGET}"
        VERBATIM)

    add_library(${name} STATIC "${object}")
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE ${language})
    target_include_directories(${name} INTERFACE "${folder}")
endfunction()
