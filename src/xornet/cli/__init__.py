"""The command. It is the only part of xornet that prints, and it imports NumPy only to do work."""

import atexit
import gc
import logging
import signal
import sys
import warnings

import click

from xornet import __version__
from xornet.cli import inspect, learn, predict, train
from xornet.cli.output import remark
from xornet.cli.signals import signals
from xornet.cli.streams import guarded_streams
from xornet.errors import DataWarning, XornetError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="xornet")
def xornet() -> None:
    """From XOR to XNOR-Net: small neural networks that train in milliseconds and ship as bits.

    Start with `xornet train xor`, or `xornet train digits --precision xnor`.
    """


for _command in (
    train.train,
    predict.predict,
    inspect.evaluate,
    inspect.show,
    inspect.export,
    learn.explain,
    learn.plot,
    learn.tsp,
    learn.play,
):
    xornet.add_command(_command)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(record.getMessage())


def main() -> None:
    # Libraries make many objects and little garbage. Looking for it costs a short run a fifth.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("xornet")
    logger.handlers = [_Remarks()]
    logger.setLevel(logging.INFO)
    with guarded_streams(), signals.handled(), warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = lambda message, *_: remark(str(message))
        _run()


def _run() -> None:
    try:
        try:
            sys.exit(xornet.main(prog_name="xornet", standalone_mode=False))
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)
    except (XornetError, OSError) as error:
        _fail(str(error), 1)
    except MemoryError:
        _fail("There is not enough memory for this network and data.", 1)


def _fail(message: str, status: int) -> None:
    remark(f"Error: {' '.join(message.split())}")
    sys.exit(status)
