"""The Python runtime. An export takes the definitions that it needs, and leaves out this first part."""

import base64
import csv
import datetime
import itertools
import math
import operator
import re
import sys
import unicodedata
from array import array

TASK = LABELS = MIDDLE = INPUTS = COLUMNS = MISSING = NO_NUMBER = predict = None


def decode(code, text):
    values = array(code, base64.b64decode(text))
    if sys.byteorder == "big":
        values.byteswap()
    return values


def windows(w):
    """For each output pixel, the input pixel under each tap; None in the padding."""
    for y in range(w.out_height):
        ys = [y * w.stride_y - w.top + k * w.dilation_y for k in range(w.kernel_y)]
        for x in range(w.out_width):
            xs = [x * w.stride_x - w.left + k * w.dilation_x for k in range(w.kernel_x)]
            yield [
                row * w.width + column if 0 <= row < w.height and 0 <= column < w.width else None
                for row in ys
                for column in xs
            ]


def patches(x, layer):
    """For each output pixel and group: the group's number, and its inputs under the window."""
    channels = layer.window.channels
    count = channels // layer.groups
    for taps in windows(layer.window):
        for group in range(layer.groups):
            starts = [None if at is None else at * channels + group * count for at in taps]
            pieces = [[layer.pad] * count if at is None else x[at : at + count] for at in starts]
            yield group, [value for piece in pieces for value in piece]


def threshold(x, rows, channels, levels, flips):
    """Signs, packed 32 to a word."""
    words = list(flips) * rows
    for at, value in enumerate(x):
        row, channel = divmod(at, channels)
        words[row * len(flips) + channel // 32] ^= (value >= levels[channel]) << channel % 32
    return words


def finish(sums, layer):
    if layer.bias:
        sums = [value + layer.bias[at % layer.outputs] for at, value in enumerate(sums)]
    if layer.levels:
        return threshold(sums, len(sums) // layer.outputs, layer.outputs, layer.levels, layer.flips)
    return sums


def filters(layer, make):
    """Each output's weights in the form that is quickest to use, made at the first call."""
    if not hasattr(layer, "filters"):
        layer.filters = [make(output) for output in range(layer.outputs)]
    return layer.filters


dot = getattr(math, "sumprod", lambda first, second: sum(map(operator.mul, first, second)))


def float_layer(x, layer):
    outputs, size = layer.outputs // layer.groups, len(layer.weights) // layer.groups

    def column(output):
        group, first = divmod(output, outputs)
        return layer.weights[group * size + first : (group + 1) * size : outputs].tolist()

    columns, sums = filters(layer, column), []
    for group, seen in patches(x, layer):
        sums += [dot(seen, weights) for weights in columns[group * outputs : (group + 1) * outputs]]
    return finish(sums, layer)


def integer_layer(x, layer, codes, width, low, is_whole):
    """Each weight is `low` plus a code of `width` bits. A word holds one output's codes for a few terms."""
    if layer.weights is None:
        w, outputs, per_word = layer.window, layer.outputs // layer.groups, 32 // width
        layer.weights = array("f")
        for first in range(0, layer.outputs, outputs):
            for term in range(w.kernel_y * w.kernel_x * w.channels // layer.groups):
                start, shift = term // per_word * layer.outputs + first, term % per_word * width
                words = codes[start : start + outputs]
                layer.weights.extend(low + (word >> shift) % 2**width for word in words)
    return float_layer(x, layer)


def sign_layer(x, layer):
    """Real inputs and binary weights: twice the sum of the inputs that meet +1, less that of all."""
    outputs, size = layer.outputs // layer.groups, len(layer.signs) // layer.groups
    terms = size // -(-outputs // 32)

    def positives(output):
        """A word holds one input's signs for 32 outputs."""
        group, index = divmod(output, outputs)
        first = group * size + index // 32 * terms
        return bytes(word >> index % 32 & 1 for word in layer.signs[first : first + terms])

    columns, sums = filters(layer, positives), []
    for group, seen in patches(x, layer):
        total, flags = sum(seen), columns[group * outputs : (group + 1) * outputs]
        sums += [2 * sum(itertools.compress(seen, each)) - total for each in flags]
    return finish(sums, layer)


def as_integer(words):
    return int.from_bytes(b"".join(word.to_bytes(4, "little") for word in words), "little")


popcount = getattr(int, "bit_count", lambda bits: bin(bits).count("1"))


def xnor_layer(x, layer):
    """Signs times signs: n - 2 popcount(a XOR w). A mask leaves out zero padding."""
    w = layer.window
    words, ones = -(-w.channels // 32), (1 << w.channels) - 1
    size = 32 * words * w.kernel_y * w.kernel_x

    def signs_of(output):
        block, index = divmod(output, 32)
        return as_integer(layer.signs[block * size + index : (block + 1) * size : 32])

    pixels = [as_integer(x[at : at + words]) for at in range(0, len(x), words)]
    columns, sums = filters(layer, signs_of), []
    for taps in windows(w):
        seen = mask = 0
        for tap, at in enumerate(taps):
            if at is not None or layer.pad:
                bits = ones * (layer.pad > 0) if at is None else pixels[at]
                seen, mask = seen | bits << 32 * words * tap, mask | ones << 32 * words * tap
        terms = popcount(mask)
        sums += [terms - 2 * popcount((seen ^ signs) & mask) for signs in columns]
    return finish(sums, layer)


def unpack(x, rows, channels):
    words = len(x) // rows
    return [
        (x[row * words + c // 32] >> c % 32 & 1) * 2.0 - 1
        for row in range(rows)
        for c in range(channels)
    ]


def flip_bits(x, rows, words, flips):
    return [word ^ flips[at % words] for at, word in enumerate(x)]


def pool_bits(x, w):
    words, pooled = -(-w.channels // 32), []
    for taps in windows(w):
        for index in range(words):
            pooled.append(0)
            for at in taps:
                pooled[-1] |= 0 if at is None else x[at * words + index]
    return pooled


def max_pool(x, w):
    return [
        max(x[at * w.channels + c] for at in taps if at is not None)
        for taps in windows(w)
        for c in range(w.channels)
    ]


def average_pool(x, w, top, left, bottom, right):
    """Padding within the four margins counts as zeros, and the rest is left out of the mean."""
    wider = {
        "top": w.top - top,
        "left": w.left - left,
        "height": w.height + top + bottom,
        "width": w.width + left + right,
    }
    return [
        sum(x[at * w.channels + c] for at in taps if at is not None)
        / (len(counted) - counted.count(None))
        for taps, counted in zip(windows(w), windows(type(w)(**{**vars(w), **wider})))
        for c in range(w.channels)
    ]


def scale_input(x, count, offsets, factors, period):
    return array(
        "f", [(x[at] - offsets[at % period]) * factors[at % period] for at in range(count)]
    )


def add_offsets(x, offsets):
    return [z + offset for z, offset in zip(x, offsets)]


def transpose(x, rows, columns):
    return [x[row * columns + column] for column in range(columns) for row in range(rows)]


def gather(x, count, indices):
    return [x[index] for index in indices]


def embed(x, count, table, last):
    return [table[int(min(place, last)) if place > 0 else 0] for place in x]


def join(first, second, rows, first_channels, second_channels):
    joined = []
    for row in range(rows):
        joined += first[row * first_channels : (row + 1) * first_channels]
        joined += second[row * second_channels : (row + 1) * second_channels]
    return joined


def slice_channels(x, rows, channels, start, stop):
    return [x[row * channels + c] for row in range(rows) for c in range(start, stop)]


def add(x, other, rows, channels, row_step, channel_step):
    return [
        z + other[at // channels * row_step + at % channels * channel_step]
        for at, z in enumerate(x)
    ]


def multiply(x, other, rows, channels, row_step, channel_step):
    return [
        z * other[at // channels * row_step + at % channels * channel_step]
        for at, z in enumerate(x)
    ]


def keep_where(x, other, rows, channels, row_step, channel_step):
    return [
        z if other[at // channels * row_step + at % channels * channel_step] > 0 else 0.0
        for at, z in enumerate(x)
    ]


def divide(x, rows, channels, divisors):
    """Rounded to float32, where a quotient often lands on a whole number that it just misses here."""
    pairs = zip(x, itertools.cycle(divisors))
    return array("f", [z / by if by else z * math.copysign(math.inf, by) for z, by in pairs])


def sign_or_zero(x, rows, channels, levels, ends, signs):
    triples = itertools.cycle(zip(levels, ends, signs))
    return [((z >= level) + (z >= end) - 1) * sign for z, (level, end, sign) in zip(x, triples)]


def affine(x, rows, channels, scales, shifts):
    return [z * scales[at % channels] + shifts[at % channels] for at, z in enumerate(x)]


def quantise(x, rows, channels, scales, shifts, low, high):
    """Each step is rounded to float32, as in the model."""
    products = array("f", map(operator.mul, array("f", x), itertools.cycle(scales)))
    sums = array("f", map(operator.add, products, itertools.cycle(shifts)))
    return [round(min(z, high), 0) + 0.0 if z > low else low for z in sums]


def staircase(x, rows, channels, levels, steps, flips, low):
    result = []
    for at, z in enumerate(x):
        first = at % channels * steps
        reached = sum(z >= level for level in levels[first : first + steps])
        result.append(low + (steps - reached if flips[at % channels] else reached))
    return result


def prelu(x, rows, channels, slopes):
    return [z * slopes[at % channels] if z < 0 else z for at, z in enumerate(x)]


def clip(x, rows, channels, lows, highs):
    return [min(max(z, lows[at % channels]), highs[at % channels]) for at, z in enumerate(x)]


def log_softmax(x, rows, channels):
    result = []
    for start in range(0, rows * channels, channels):
        row = x[start : start + channels]
        peak = max(row)
        total = peak + math.log(sum(math.exp(z - peak) for z in row))
        result += [z - total for z in row]
    return result


def softmax(x, rows, channels):
    return [math.exp(z) for z in log_softmax(x, rows, channels)]


def apply_relu(x, count):
    return [0.0 if z < 0 else z for z in x]


def apply_elu(x, count):
    return [z if z > 0 else math.expm1(z) for z in x]


def apply_sigmoid(x, count):
    return [math.exp(min(z, 0)) / (1 + math.exp(-abs(z))) for z in x]


def apply_tanh(x, count):
    return [math.tanh(z) for z in x]


def apply_exp(x, count):
    return [math.exp(z) if z < 709 else math.inf for z in x]


def apply_sin(x, count):
    return [math.sin(z) for z in x]


def apply_erf(x, count):
    return [math.erf(z) for z in x]


def apply_sqrt(x, count):
    return [math.sqrt(z) if z >= 0 else math.nan for z in x]


def apply_reciprocal(x, count):
    return [1 / z if z else math.copysign(math.inf, z) for z in x]


def apply_step(x, count):
    return [float(z >= 0) for z in x]


def apply_floor(x, count):
    return [z // 1 if math.isfinite(z) else z for z in x]


def apply_float32(x, count):
    return array("f", x)


def apply_float16(x, count):
    def narrowed(z):
        step = 2.0 ** (math.frexp(max(abs(z), 2.0**-14))[1] - 11)
        return round(z / step) * step if abs(z) < 65520 else z * math.inf

    return [narrowed(z) for z in x]


def apply_abs(x, count):
    return [abs(z) for z in x]


def apply_round(x, count):
    return [round(z, 0) for z in x]


def read_number(cell):
    if not abs(float(cell)) <= 1e30:
        raise ValueError(f"{cell!r} is not a finite number")
    return float(cell)


def encode_numbers(row):
    cells = list(row)
    while cells and hasattr(cells[0], "__len__") and not isinstance(cells[0], str):
        cells = [cell for line in cells for cell in line]
    if len(cells) != INPUTS:
        raise ValueError(f"a row has {INPUTS} values, not {len(cells)}")
    return [read_number(cell) for cell in cells]


def read_measure(cell, column):
    """A number, with or without its unit in one of the column's spellings."""
    units = column["units"]
    unit = next((unit for unit in units if cell.endswith(unit) or cell.startswith(unit)), "")
    return read_number(cell.removesuffix(unit).removeprefix(unit)) / (100 if unit == "%" else 1)


def read_time(cell, column):
    """A time of day or a duration, in units of so many seconds. Days may be a plain number."""
    seconds = column["seconds"]
    parts = re.fullmatch(
        r"(?:(-?\d+(?:\.\d+)?) ?days?,? ?)?(?:([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?",
        cell,
    )
    if not parts and seconds == 86400:
        return read_number(cell)
    if not parts:
        raise ValueError(f"{cell!r} is not a time as H:MM:SS")
    days, hour, minute, second = (float(parts[at] or 0) for at in (1, 3, 4, 5))
    total = days * 86400 + hour * 3600 + minute * 60 + second
    return (-total if parts[2] == "-" else total) / seconds


def read_date(cell, column):
    """Days since 1970. A time with a zone is moved to the clock of `utc_offset`, if there is one."""
    utc_offset = column["utc_offset"]
    moment = datetime.datetime.fromisoformat(cell.replace("Z", "+00:00"))
    if moment.tzinfo and utc_offset is not None:
        moment = moment.astimezone(datetime.timezone(datetime.timedelta(minutes=utc_offset)))
    since = moment.replace(tzinfo=None) - datetime.datetime(1970, 1, 1)
    return since / datetime.timedelta(days=1)


def loose(text):
    """Without letter case, spacing, a full stop, or zeros around a whole number."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    text = text.removesuffix(".") if text[-2:-1].isalpha() else text
    number = re.fullmatch(r"([-+]?\d{1,15})([.,]0*)?", text)
    return str(int(number[1])) if number else "" if text in MISSING else text


def read_category(cell, column):
    """Its two dicts are made at the first call."""
    if "codes" not in column:
        pairs = list(enumerate(column["categories"]))
        column["loose_codes"] = {loose(text): code for code, text in reversed(pairs)}
        column["codes"] = {text: code for code, text in pairs}
    if cell in column["codes"]:
        return column["codes"][cell]
    return column["loose_codes"].get(loose(cell), -1)


def encode_cells(row):
    """From a list of cells, or a dict of them by column name."""
    if hasattr(row, "keys"):
        row = [None if column["kind"] == "unused" else row[column["name"]] for column in COLUMNS]
    if len(row) != len(COLUMNS):
        raise ValueError(f"a row has {len(COLUMNS)} cells, not {len(row)}")
    inputs = []
    for column, cell in zip(COLUMNS, row):
        cell = "" if cell is None else str(cell).strip()
        if column["kind"] == "category":
            inputs.append(column["read"](cell, column))
        elif column["kind"] != "unused":
            is_missing = cell.lower() in NO_NUMBER
            is_filled = is_missing and column["fill"] is not None
            value = column["fill"] if is_filled else column["read"](cell, column)
            inputs += [value, *(value % period for period in column["periods"])]
            inputs += [is_missing] * column["flags_missing"]
    return inputs


def answer(outputs):
    if TASK == "classification" and len(outputs) > 1:
        return LABELS[outputs.index(max(outputs))]
    answers = outputs if TASK == "regression" else [LABELS[output >= MIDDLE] for output in outputs]
    return answers if len(answers) > 1 else answers[0]


def main():
    sys.stdin.reconfigure(encoding="utf-8-sig")
    sys.stdout.reconfigure(encoding="utf-8")
    for number, row in enumerate(filter(None, csv.reader(sys.stdin)), 1):
        try:
            result = predict(row)
        except ValueError as error:
            sys.exit(f"Row {number}: {error}.")
        print(*result if isinstance(result, list) else [result], sep=",")
