# What .ci/run and .ci/floors share: a fresh environment, and the tests on both backends.
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT
"${PYTHON:-python3.11}" -m venv "$scratch/venv"
source "$scratch/venv/bin/activate"
pip install --quiet uv
# Python then compiles only the modules that are imported, each once.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX="$scratch/bytecode"

started=()
# Runs a command beside the rest. Its output is kept for the end.
in_background() {
  "$@" >"$scratch/${#started[@]}.log" 2>&1 &
  started+=($!)
}

# Shows the output of what was started in the background, and fails if any of it did.
wait_for_background() {
  local status=0 i
  for i in "${!started[@]}"; do
    wait "${started[i]}" || status=1
    cat "$scratch/$i.log"
  done
  started=()
  return $status
}

# JAX's smaller suite takes one process, which compiles each program once. TensorFlow's two workers
# outlast it, so that no core idles. Fails if they or anything in the background did.
test_both_backends() {
  local status=0
  pytest --collect-only --quiet >/dev/null || true # or all three would compile the same bytecode
  in_background env KERAS_BACKEND=jax OMP_NUM_THREADS=1 pytest "$@" tests/core tests/released \
    tests/experiments/test_models.py
  pytest -n 2 "$@" || status=1
  wait_for_background || status=1
  return $status
}
