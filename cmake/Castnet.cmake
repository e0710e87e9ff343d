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
# For a processor of 32 bits the model becomes C, which the project's own compiler builds. The default CPU is then what
# -mcpu or -march says in CMAKE_C_FLAGS or the folder's compile options. Without one the C is portable, and slower.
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

    if(NOT system OR NOT processor MATCHES "^(x86_64|aarch64|riscv64gc)$")
        message(FATAL_ERROR "castnet has no default triple for ${CMAKE_SYSTEM_NAME} on \"${processor}\". It supports "
            "x86_64, aarch64, riscv64 and any of 32 bits: set CASTNET_TARGET to a triple such as aarch64-unknown-none.")
    endif()
    set(${result} "${processor}-${system}" PARENT_SCOPE)
endfunction()

# The flag that tunes C for the processor of 32 bits that the project builds for, if castnet knows that.
function(_castnet_default_tuning result)
    get_directory_property(options COMPILE_OPTIONS)
    string(TOLOWER "${options} ${CMAKE_C_FLAGS} ${CMAKE_C_COMPILER_ARG1} -mcpu=${CMAKE_SYSTEM_PROCESSOR} " flags)
    if(flags MATCHES "-mcpu=(cortex-m(0plus|0|23|33|3|4|55|7|85))[^0-9]")
        set(${result} "--cpu=${CMAKE_MATCH_1}" PARENT_SCOPE)
    elseif(flags MATCHES "-march=rv32(im|g)")
        set(${result} --cpu=rv32imc PARENT_SCOPE)
    elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^arm")
        set(${result} --target=armv7-unknown-linux-gnueabihf PARENT_SCOPE)
    else()
        message(STATUS "castnet does not know this processor, and prints portable C. CASTNET_CPU names one.")
    endif()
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
    set(suffix o)
    if(arg_TARGET MATCHES "^(thumb|armv7|riscv32|wasm32)" OR arg_CPU MATCHES "^(cortex-m|rv32)"
            OR (NOT arg_TARGET AND CMAKE_SIZEOF_VOID_P EQUAL 4))
        if(NOT language STREQUAL "C")
            message(FATAL_ERROR "castnet_add_model needs the language C for 32 bits: name it in project().")
        endif()
        set(suffix c)
    elseif(NOT arg_TARGET)
        _castnet_default_triple(arg_TARGET ${language})
    endif()
    set(machine "")
    if(arg_TARGET)
        list(APPEND machine "--target=${arg_TARGET}")
    endif()
    if(arg_CPU)
        list(APPEND machine "--cpu=${arg_CPU}")
    endif()
    if(NOT machine)
        _castnet_default_tuning(machine)
    endif()
    list(JOIN machine " " shown)

    cmake_path(ABSOLUTE_PATH model NORMALIZE)
    file(GLOB external_data "${model}?*")
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/castnet/${name}")
    set(output "${folder}/${name}.${suffix}")
    add_custom_command(
        OUTPUT "${output}" "${folder}/${name}.h"
        COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
        COMMAND "${CASTNET_EXECUTABLE}" compile "${model}" --name "${name}" ${machine} ${arg_OPTIONS} -o "${output}"
        DEPENDS "${model}" ${external_data} "${CASTNET_EXECUTABLE}" ${arg_DEPENDS}
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        COMMENT "Compiling the model ${name} ${shown}"
        VERBATIM)

    add_library(${name} STATIC "${output}")
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE ${language})
    target_include_directories(${name} INTERFACE "${folder}")
    if(suffix STREQUAL "c")
        # These come after the project's own, so a build for debugging is as fast, and floats stay exact.
        target_compile_options(${name} PRIVATE "$<$<C_COMPILER_ID:GNU,Clang,ARMClang>:-O2;-fno-fast-math>")
    endif()
endfunction()
