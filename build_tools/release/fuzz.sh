#!/usr/bin/env bash
# Fuzzes each reader for FUZZ_SECONDS under AddressSanitizer and UBSan. The arguments choose the readers. The
# corpus and the findings stay in build/release/fuzz/.
source "$(dirname "$0")/sanitizers.sh"

seconds=${FUZZ_SECONDS:-600}
readers=("$@")
((${#readers[@]})) || readers=(nbla npy nnp csv python-nnp python-onnx python-csv)

build_sanitized address asan -DNBLA_UTILS=ON
one_at_a_time address cmake --build "$root/build-address" --target fuzz-{nbla,npy,nnp,csv}
mkdir -p fuzz
cd fuzz
[[ -e samples.csv ]] || "$python" "$root/tests/fuzz/seeds.py" .

export NBLA_NUM_THREADS=1
for reader in "${readers[@]}"; do
  say "Fuzzing $reader for $seconds s"
  if [[ $reader == python-* ]]; then
    "$python" "$root/tests/fuzz/python_readers.py" "${reader#python-}" "$seconds" "${FUZZ_SEED:-0}"
  else
    env "$preload" "$root/build-address/fuzz-$reader" "$reader" -max_total_time="$seconds" -max_len=8192 \
      -timeout=30 -rss_limit_mb=4000 -malloc_limit_mb=1000000 -artifact_prefix="$reader-" \
      -print_final_stats=1 -verbosity=0 -print_funcs=0
  fi
done
