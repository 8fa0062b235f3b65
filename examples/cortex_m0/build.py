"""Train an XNOR network on MNIST, build it for a Cortex-M0 in this folder, and run it under QEMU.

Usage: python build.py MNIST_FOLDER
"""

import subprocess
import sys
from pathlib import Path

import xornet
from xornet.data.sources import open_for_model

HERE = Path(__file__).parent


def output_of(*command):
    return subprocess.run(
        command,
        check=True,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=120,
    ).stdout


def main(mnist):
    model = xornet.train(mnist, hidden=[160, 96], precision="xnor", verbose=False)
    model.export("digits.h")
    test = open_for_model([mnist], ())
    Path("sample.h").write_text(
        f"static const uint8_t sample[] = {{{str(test.x[0].ravel().tolist())[1:-1]}}};\n"
    )
    options = (
        "-mcpu=cortex-m0 -mthumb -Os -I. "
        "-nostartfiles --specs=nano.specs -Wl,--gc-sections -o firmware.elf"
    )
    output_of(
        "arm-none-eabi-gcc", *options.split(), "-T", HERE / "memory.ld", HERE / "firmware.c", "-lm"
    )
    code, data, zeroed = map(int, output_of("arm-none-eabi-size", "firmware.elf").split()[6:9])
    emulator = (
        "qemu-system-arm -M microbit -nographic -semihosting "
        "-monitor none -serial none -kernel firmware.elf"
    )
    digit, stack = map(int, output_of(*emulator.split()).split())
    print(f"Accuracy: {(model.predict(test.x) == test.y).mean():.2%}")
    print(f"Flash: {code + data} bytes, with the sample image")
    print(f"RAM: {data + zeroed + stack} bytes, of which {stack} are stack and 784 the image")
    print(f"QEMU: {digit}\nEngine: {model.predict(test.x[0])[0]}")


if __name__ == "__main__":
    main(sys.argv[1])
