#!/usr/bin/env bash
# Print the Python to install with: JetPack's own on a Jetson, and elsewhere that of
# .python-version if it is here. ONNX Runtime and TensorRT have no build for a later one yet.
wanted=python$(<"$(dirname "$0")/../.python-version")
if [ ! -f /etc/nv_tegra_release ] && "$wanted" -c '' 2>/dev/null; then echo "$wanted"; else echo python3; fi
