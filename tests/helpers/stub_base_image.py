"""Builds what the container tests need and cannot pull: a base image, and an environment with evalai.

Both are cached between runs. Running this file builds only the base image, and prints its name for --base.
"""

import asyncio
import hashlib
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import rattler

_SOURCE_DIRECTORY = Path(__file__).parents[1] / "submission/containers/base"
# The versions in the oldest official base image, whose pip cannot install onnxruntime.
_BASE_PACKAGES = ("python=3.6", "pip<19.3", "numpy=1.16", "libblas * *openblas")


def _create_environment(prefix, *packages):
    async def install_packages():
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=virtual_packages)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(install_packages())


def ensure_base_image():
    """Return the stub base image's name, whose tag is a digest of its inputs."""
    paths = sorted(path for path in _SOURCE_DIRECTORY.rglob("*") if path.is_file() and path.suffix != ".pyc")
    inputs = b"".join([repr(_BASE_PACKAGES).encode(), *(path.read_bytes() for path in paths)])
    name = f"localhost/auxnav-stub-base:{hashlib.sha256(inputs).hexdigest()[:8]}"
    if subprocess.run(["podman", "image", "exists", name]).returncode == 0:
        return name
    with tempfile.TemporaryDirectory() as temporary_directory:
        context_directory = Path(shutil.copytree(_SOURCE_DIRECTORY, Path(temporary_directory, "context")))
        root_directory = context_directory / "debian"
        bootstrap_command = ["debootstrap", "--variant=minbase", "bookworm", root_directory]
        subprocess.run(bootstrap_command, check=True, stdout=subprocess.DEVNULL)
        for excluded_directory in ("dev", "var/cache/apt"):
            shutil.rmtree(root_directory / excluded_directory)
        _create_environment(context_directory / "environment", *_BASE_PACKAGES)
        shutil.copyfile(ssl.get_default_verify_paths().cafile, context_directory / "certificates.pem")
        build_command = ["podman", "build", "--quiet", "--layers=false", "--tag", name, context_directory]
        subprocess.run(build_command, check=True, stdout=subprocess.DEVNULL)
    return name


def ensure_evalai():
    """Return the path of an `evalai` program in its own Python 3.9."""
    prefix = platformdirs.user_cache_path("auxnav-tests") / "evalai"
    if not (prefix / "bin/evalai").exists():
        _create_environment(prefix, "python=3.9", "pip")
        subprocess.run(
            [prefix / "bin/python", "-m", "pip", "install", "--quiet", "evalai==1.3.18"], check=True
        )
    return prefix / "bin/evalai"


if __name__ == "__main__":
    print(ensure_base_image())
