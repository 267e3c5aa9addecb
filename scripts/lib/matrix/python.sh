# The rows of Python's packages, through `install` and through the wheel.

llama_script="
from llama_cpp import Llama
model = Llama('$models/smol-q8_0.gguf', n_gpu_layers=-1, n_ctx=256)
print(model('$prompt', max_tokens=4, temperature=0)['choices'][0]['text'])"

whisper_script="
from pywhispercpp.model import Model
model = Model('$models/whisper-tiny-q8_0.bin', audio_ctx=768)
print(*(segment.text for segment in model.transcribe('$models/speech.wav')))"

# pip_in ENVIRONMENT ARGUMENT...
pip_in() {
    "$1/bin/pip" --disable-pip-version-check "${@:2}"
}

# The options only shorten the build.
build_llama_wheel() {
    install_packages build-essential
    CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_C_FLAGS_RELEASE=-DNDEBUG -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG
        -DCMAKE_PROJECT_llama.cpp_INCLUDE=$scripts/lib/setup/quick-build.cmake" \
        pip_in "$venv" wheel --no-deps --wheel-dir "$1" llama-cpp-python
}

# python_host FOLDER PACKAGE...: makes a fresh virtual environment.
python_host() {
    produce "$routes/llama-wheel" build_llama_wheel
    python3 -m venv --clear "$1"
    pip_in "$1" install --find-links "$routes/llama-wheel" --prefer-binary "${@:2}"
}

# python_version ENVIRONMENT PACKAGE
python_version() {
    pip_in "$1" show "$2" | sed -n 's/^Version: //p'
}

python_row() {
    python_host python llama-cpp-python
    served "llama-cpp-python $(python_version python llama-cpp-python), through \`install\`" "$work/python" Paris \
        python/bin/python -c "$llama_script"
}

# wheel_row PACKAGE[==VERSION] SCRIPT PATTERN
wheel_row() {
    local name=${1%%==*} before modules version
    local list_modules=(wheel/bin/python -c 'import sys; print(*sorted(sys.modules))')
    python_host wheel "$1"
    before=$(fingerprint wheel)
    modules=$("${list_modules[@]}")
    pip_in wheel install "$root"/dist/*.whl
    diff <(echo "$modules") <("${list_modules[@]}")

    record simulated wheel/bin/python -c "$2"
    expect "$3" SYCL0
    expect_work_on_the_device
    record simulated wheel/bin/ggml-sycl doctor wheel
    expect "^ok +Host +$name of"
    version=$(sed -n 's/^ok .*, with ggml //p' "$work/output")

    pip_in wheel uninstall --yes ggml-sycl
    diff <(echo "$before") <(fingerprint wheel)
    echo "| $name $(python_version wheel "$name"), through the wheel | $version | Runs on SYCL0 |" >&3
}

# Each package has its own ggml, and the order decides whose symbols the other gets.
both_packages_row() {
    local script
    python_host both llama-cpp-python pywhispercpp==1.5.1 "$root"/dist/*.whl
    for script in "$llama_script$whisper_script" "$whisper_script$llama_script"; do
        record simulated both/bin/python -c "$script"
        expect Paris "your country" "SYCL0 model buffer size" "using SYCL0 backend"
        expect_work_on_the_device
    done
    echo "| Both of those in one process, imported in either order | both | Run on SYCL0 |" >&3
}
