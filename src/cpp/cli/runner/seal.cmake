# cmake -Drunner=FILE -Dheader=nbla_table.hpp -P seal.cmake
#
# Ends the runner with a line that names the model format that it reads, and the hash of all before that line.
# By these, nbla/formats/runner.py checks a runner that it cannot run.
file(STRINGS ${header} definition REGEX "format_version = [0-9]+;")
string(REGEX REPLACE ".*= ([0-9]+).*" "\\1" format "${definition}")
file(SHA256 ${runner} hash)
file(APPEND ${runner} "nbla-runner format=${format} sha256=${hash}")
