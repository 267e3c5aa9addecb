# Included in stable-diffusion.cpp's build. Its targets exist only once the whole project has been read.

# To shorten the build, only ggml stays optimized, which has the run time.
cmake_language(DEFER CALL target_compile_options stable-diffusion PRIVATE -O0)
cmake_language(DEFER CALL target_compile_options sd-cli PRIVATE -O0)

# This release calls a few of the CPU backend's functions directly, even where that is a plug-in. Linking its file
# supplies them and registers nothing, so the program still scans.
cmake_language(DEFER CALL add_dependencies sd-cli ggml-cpu)
cmake_language(DEFER CALL set_property TARGET sd-cli APPEND PROPERTY LINK_LIBRARIES -L${CMAKE_BINARY_DIR}/bin -lggml-cpu)
