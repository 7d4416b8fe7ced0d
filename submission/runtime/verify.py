"""Fails the image build unless the graph runs on the base image and was exported for the given edition."""

import sys

from .onnx_policy import OnnxPolicy

if __name__ == "__main__":
    agent_directory, image_edition = sys.argv[1:]
    edition = OnnxPolicy(agent_directory, use_gpu=False).manifest["edition"]
    if edition != image_edition:
        sys.exit(f"The export is for {edition}, not {image_edition}. Add --build-arg EDITION={edition}.")
