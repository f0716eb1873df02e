"""Compile the .proto files here into the one descriptor set that tfckpt ships. Needs `protoc`."""

import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent / "tfckpt_formats" / "encoding" / "descriptors.pb"

if __name__ == "__main__":
    sources = sorted(path.name for path in HERE.glob("*.proto"))
    command = ["protoc", "--include_imports", f"--descriptor_set_out={TARGET}", *sources]
    subprocess.run(command, cwd=HERE, check=True)
