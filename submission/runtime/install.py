"""Installs onnxruntime beside this file during the image build: a GPU build, if one fits the base's CUDA."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from typing import Callable, List

# The libraries that each release series links to. No release that reads opset 15 runs on CUDA 9 or 10.
_GPU_REQUIREMENTS = (
    (("libcudart.so.13", "libcudnn.so.9"), "onnxruntime-gpu>=1.27"),
    (("libcudart.so.12", "libcudnn.so.9"), "onnxruntime-gpu>=1.19,<1.27"),
    (("libcudart.so.11.0", "libcudnn.so.8"), "onnxruntime-gpu>=1.10,<1.19"),
)
# The latest release may need a newer NumPy than the base image has.
_CPU_REQUIREMENTS = ["onnxruntime>=1.10", "onnxruntime==1.10.0"]
_PIP_INSTALL_ARGUMENTS = ("-m", "pip", "install", "--no-deps", "--no-cache-dir", "--only-binary=:all:")


def _is_library_loadable(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def list_requirements(has_library: Callable[[str], bool] = _is_library_loadable) -> List[str]:
    """Return the onnxruntime requirements to try, in order of preference."""
    gpu_requirements = [
        requirement for libraries, requirement in _GPU_REQUIREMENTS if all(map(has_library, libraries))
    ]
    return gpu_requirements + _CPU_REQUIREMENTS


def _run_python(import_path: str, *arguments: str) -> bool:
    """Return whether the command succeeded."""
    return subprocess.call([sys.executable, *arguments], env=dict(os.environ, PYTHONPATH=import_path)) == 0


def _install_package(requirement: str, target_directory: str, pip_directory: str) -> bool:
    return _run_python(pip_directory, *_PIP_INSTALL_ARGUMENTS, "--target", target_directory, requirement)


def main() -> None:
    install_directory = os.path.dirname(os.path.abspath(__file__))
    with tempfile.TemporaryDirectory() as pip_directory:
        # The pip of 2019 does not recognize current wheel tags, and the base image's pip must not change.
        _install_package("pip>=21.3", pip_directory, pip_directory)
        for index, requirement in enumerate(list_requirements()):
            staging_directory = os.path.join(pip_directory, f"build{index}")
            is_installed = _install_package(requirement, staging_directory, pip_directory)
            if is_installed and _run_python(staging_directory, "-c", "import onnxruntime"):
                shutil.move(os.path.join(staging_directory, "onnxruntime"), install_directory)
                return
    sys.exit("onnxruntime did not install. pip needs a package index, Python 3.6 or newer, and NumPy.")


if __name__ == "__main__":
    main()
