# Included in a host's build to shorten it. Nearly all of the compile time goes into llama.cpp,
# and nearly all of the run time into ggml, so only ggml keeps its full optimization.

function(lower_optimization)
    target_compile_options(llama PRIVATE -O0)
    target_compile_options(llama-common PRIVATE -O0)
    target_compile_options(cpp-httplib PRIVATE -O0)
    # Unoptimized, it would spend most of a run drawing random numbers.
    target_compile_options(test-backend-ops PRIVATE -O1)
endfunction()

# The targets exist only once the whole project has been read.
cmake_language(DEFER CALL lower_optimization)
