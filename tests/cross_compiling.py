"""A pytest plugin for an emulated Python, which has a native one compile its kernels.

Under QEMU, Numba and LLVM take ten times as long. `NATIVE_PYTHON` names an interpreter that has
xornet installed, and that runs this file as a script.
"""

import os
import pickle
import subprocess
import sys
from dataclasses import astuple
from functools import cache
from importlib import import_module
from inspect import getclosurevars

from xornet.kernels.jit import target


def pytest_configure():
    import_module("xornet.kernels.jit.cache").machine_code = ask_for_code


@cache
def server():
    command = [os.environ["NATIVE_PYTHON"], __file__, *astuple(target.TARGET)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def pytest_unconfigure():
    if server.cache_info().currsize:
        server().communicate()


def send(stream, value):
    pickle.dump(value, stream)
    stream.flush()


def ask_for_code(function, forms, name):
    send(server().stdin, (function.__module__, function.__name__, forms, name))
    return pickle.load(server().stdout)


def serve():
    target.TARGET = target.Target(*sys.argv[1:])
    from xornet.kernels.jit.cache import machine_code

    while sys.stdin.buffer.peek():
        module, function, forms, name = pickle.load(sys.stdin.buffer)
        kernel = getattr(import_module(module), function)
        send(
            sys.stdout.buffer,
            machine_code(getclosurevars(kernel).nonlocals["function"], forms, name),
        )


if __name__ == "__main__":
    serve()
