"""Vector primitives. All but the last few are plain LLVM IR, and compile for any CPU."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike, NDArray

from xornet.kernels.jit.staging import traced
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.values import (
    BOOL,
    BUILDER,
    Operand,
    Pointer,
    Tile,
    align,
    cellwise,
    constant,
    intrinsic,
    llvm_type,
    shuffle,
)

_I32 = ir.IntType(32)


def stack(tiles: Sequence[Tile]) -> Tile:
    return Tile(tiles[0].dtype, [row for tile in tiles for row in tile.cells])


def beside(tiles: Sequence[Tile]) -> Tile:
    rows = zip(*(tile.cells for tile in tiles), strict=True)
    return Tile(tiles[0].dtype, [[cell for piece in row for cell in piece] for row in rows])


def load(rows: Sequence[Pointer], vectors: int, lanes: int) -> Tile:
    def vector(at: Pointer) -> ir.Value:
        return BUILDER.get().load(at.as_address_of(llvm_type(at.dtype, lanes)), align=1)

    cells = [[vector(row + index * lanes) for index in range(vectors)] for row in rows]
    return Tile(rows[0].dtype, cells)


def store(rows: Sequence[Pointer], tile: Tile) -> None:
    for row, cells in zip(rows, tile.astype(rows[0].dtype).cells, strict=True):
        for index, cell in enumerate(cells):
            BUILDER.get().store(cell, (row + index * tile.lanes).as_address_of(cell.type), align=1)


def _first_lanes(lanes: int, count: Any) -> ir.Value:
    return (constant(range(lanes), np.int32) < count).cells[0][0]


def load_first(at: Pointer, lanes: int, count: Any) -> Tile:
    """One vector, of which only the first `count` lanes are read. The others are zero."""
    zeros = Tile(at.dtype, [[llvm_type(at.dtype, lanes)(None)]])
    empty = zeros.cells[0][0]
    arguments = at.as_address_of(empty.type), _I32(1), _first_lanes(lanes, count), empty
    return Tile(
        at.dtype, [[intrinsic(f"llvm.masked.load.{zeros.suffix}.p0", empty.type, *arguments)]]
    )


@traced
def store_first(at: Pointer, vector: Tile, count: Any) -> None:
    vector = vector.astype(at.dtype)
    cell = vector.cells[0][0]
    arguments = cell, at.as_address_of(cell.type), _I32(1), _first_lanes(vector.lanes, count)
    intrinsic(f"llvm.masked.store.{vector.suffix}.p0", ir.VoidType(), *arguments)


def store_bits(rows: Sequence[Pointer], mask: Tile, flips: Pointer) -> None:
    """Pack each row of booleans, lowest bit first, XOR it with the bits at `flips`, and store it."""
    builder = BUILDER.get()
    word = ir.IntType(mask.lanes * mask.vectors)
    flip = builder.load(flips.as_address_of(word), align=1)
    for row, (cell,) in zip(rows, with_lanes(mask, word.width).cells, strict=True):
        builder.store(
            builder.xor(builder.bitcast(cell, word), flip), row.as_address_of(word), align=1
        )


def load_bits(at: Pointer, vectors: int, lanes: int) -> Tile:
    """One row of booleans, as `store_bits` packs them."""
    builder, columns = BUILDER.get(), vectors * lanes
    word = builder.load(at.as_address_of(ir.IntType(columns)), align=1)
    return with_lanes(Tile(BOOL, [[builder.bitcast(word, llvm_type(BOOL, columns))]]), lanes)


def read_only(name: str, content: NDArray[np.uint8]) -> Pointer:
    """Bytes that are compiled into the kernel."""
    module = BUILDER.get().module
    kind = ir.ArrayType(ir.IntType(8), len(content))
    if name not in module.globals:
        table = ir.GlobalVariable(module, kind, name)
        table.initializer = kind(bytearray(content))
        table.global_constant = True
        table.linkage, table.align = "linkonce_odr", 64
    return Pointer(content.dtype, module.globals[name]).view(content.dtype)


def prefetch(at: Pointer) -> None:
    byte = at.as_address_of(ir.IntType(8))
    intrinsic("llvm.prefetch.p0", ir.VoidType(), byte, _I32(0), _I32(2), _I32(1))


def _overloaded(name: str) -> Callable[..., Tile]:
    def apply(*operands: Operand) -> Tile:
        tiles = align(*operands)
        full_name = f"llvm.{name}.{tiles[0].suffix}"
        return cellwise(lambda *cells: intrinsic(full_name, cells[0].type, *cells), *tiles)

    return traced(apply)


fma = _overloaded("fmuladd")
sqrt = _overloaded("sqrt")
absolute = _overloaded("fabs")
# Without SSE4.1, "roundeven" calls a C function that only some systems have.
round_to_even = _overloaded("nearbyint")
floor = _overloaded("floor")
sine = _overloaded("sin")
popcount = _overloaded("ctpop")


@traced
def where(mask: Tile, chosen: Operand, otherwise: Operand) -> Tile:
    tiles = align(chosen, otherwise)
    lanes = max(mask.lanes, tiles[0].lanes)
    operands = (tile.splat(lanes) for tile in (mask, *tiles))
    return cellwise(BUILDER.get().select, *operands, dtype=tiles[0].dtype)


@traced
def maximum(value: Tile, floor: Operand) -> Tile:
    """NaN in `value` stays NaN."""
    return where(value < floor, floor, value)


@traced
def minimum(value: Tile, ceiling: Operand) -> Tile:
    return where(value > ceiling, ceiling, value)


def clip(value: Tile, floor: Operand, ceiling: Operand) -> Tile:
    return minimum(maximum(value, floor), ceiling)


def rounder(tile: Tile) -> float:
    """A float whose last bit is worth 1: adding it rounds, and leaves the result in the lowest bits."""
    return 1.5 * 2.0 ** np.finfo(tile.dtype).nmant


def round_small(tile: Tile) -> Tile:
    """As `round_to_even` for sizes up to 2²², in two additions on any CPU."""
    return tile + rounder(tile) - rounder(tile)


def permute(tile: Tile, picks: Sequence[int]) -> Tile:
    return cellwise(lambda cell: shuffle(cell, cell, picks), tile)


def with_lanes(tile: Tile, lanes: int) -> Tile:
    """The same columns, cut into shorter vectors or joined into one."""
    if lanes <= tile.lanes:
        cuts = [range(start, start + lanes) for start in range(0, tile.lanes, lanes)]
        return beside([permute(vector, cut) for vector in tile.each_vector() for cut in cuts])
    cells = []
    for row in tile.cells:
        while len(row) > 1:
            pairs = zip(row[::2], [*row[1::2], row[-1]], strict=False)
            row = [shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
        cells.append([shuffle(row[0], row[0], range(lanes))])
    return Tile(tile.dtype, cells)


def side_by_side(function: Callable[[Tile], Tile], tile: Tile) -> Tile:
    """A function of each element. Rows that are shorter than a vector share one for it."""
    is_short = tile.vectors == 1 and 1 < tile.lanes < TARGET.vector_bytes // tile.dtype.itemsize
    if not is_short:
        return function(tile)
    joined = with_lanes(beside(tile.each_row()), tile.rows * tile.lanes)
    return stack(with_lanes(function(joined), tile.lanes).each_vector())


def low_bytes(words: Tile) -> Tile:
    """Each int32 lane's lowest byte."""
    return with_lanes(words, words.lanes * words.vectors).astype(np.uint8)


def _across(tile: Tile, combine: Callable[[Tile, Tile], Tile]) -> Tile:
    tile, distance = reduce(combine, tile.each_vector()), tile.lanes // 2
    while distance:
        tile = combine(tile, permute(tile, [lane ^ distance for lane in range(tile.lanes)]))
        distance //= 2
    return tile


@traced
def row_sum(tile: Tile) -> Tile:
    """Each row's sum, in every lane of its one vector."""
    return _across(tile, Tile.__add__)


@traced
def row_max(tile: Tile) -> Tile:
    return _across(tile, maximum)


def _lane(tile: Tile, index: int) -> Tile:
    return cellwise(lambda cell: BUILDER.get().extract_element(cell, _I32(index)), tile)


def each_lane(tile: Tile) -> list[Tile]:
    return [_lane(tile, index) for index in range(tile.lanes)]


@traced
def first_lane(tile: Tile) -> Any:
    return _lane(tile, 0)


@traced
def transpose(square: Tile) -> Tile:
    """Swap rows and lanes of a tile that is one vector wide and as tall as it has lanes."""
    size, rows = square.lanes, [row[0] for row in square.cells]
    # Shuffles within a run of 16 bytes, and those of whole runs, are cheaper than any others.
    run = min(16 // square.dtype.itemsize, size)
    for _ in range(run.bit_length() - 1):
        low = [lane - lane % run + lane % run // 2 + lane % 2 * size for lane in range(size)]
        high = [pick + run // 2 for pick in low]
        firsts = [at for at in range(size) if at % run < run // 2]
        rows = [
            shuffle(rows[at], rows[at + run // 2], picks) for at in firsts for picks in (low, high)
        ]
    for _ in range((size // run).bit_length() - 1):
        even = [lane for lane in range(2 * size) if not lane & run]
        odd = [pick + run for pick in even]
        firsts = [at for at in range(size) if not at & run]
        rows = [shuffle(rows[at], rows[at + run], picks) for picks in (even, odd) for at in firsts]
    return Tile(square.dtype, [[row] for row in rows])


def _neon(name: str, *tiles: Tile) -> Tile:
    full_name = f"llvm.aarch64.neon.{name}"
    return cellwise(lambda *cells: intrinsic(full_name, cells[0].type, *cells), *tiles)


def _x86(name: str, *tiles: Tile, immediate: Sequence[ir.Value] = ()) -> Tile:
    full_name = f"llvm.x86.{name}"
    return cellwise(lambda *cells: intrinsic(full_name, cells[0].type, *cells, *immediate), *tiles)


@traced
def look_up(table: Tile, indices: Tile) -> Tile:
    """`table[indices]`, for a table of one vector with AVX2 and AVX-512.

    With NEON it is twice as long, and the indices are those of each of the entries' bytes.
    """
    if TARGET.is_x86:
        name = {8: "avx2.permps", 16: "avx512.permvar.sf.512", 32: "avx512.permvar.hi.512"}
        return _x86(name[table.lanes], table, indices)
    halves = with_lanes(table.view(np.uint8), indices.lanes).each_vector()
    return _neon("tbl2.v16i8", *halves, indices).view(table.dtype)


def look_up_bytes(table: Tile, indices: Tile) -> Tile:
    """AVX2 and AVX-512: `table[indices]` in each run of 16 bytes. An index of 128 gives 0."""
    return _x86({32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[table.lanes], table, indices)


def gather(table: Pointer, indices: Tile) -> Tile:
    """`table[indices]`, a lane at a time."""
    builder, empty = BUILDER.get(), llvm_type(table.dtype, indices.lanes)(ir.Undefined)

    def picked(cell: ir.Value) -> ir.Value:
        vector = empty
        for lane, index in enumerate(each_lane(Tile(indices.dtype, [[cell]]))):
            vector = builder.insert_element(vector, table[index].cells[0][0], _I32(lane))
        return vector

    return cellwise(picked, indices, dtype=table.dtype)


def _sums_of_products(name: str, first: Tile, second: Tile, dtype: DTypeLike) -> Tile:
    """An x86 instruction that multiplies lanes, and adds each two neighbours into one twice as wide."""
    result = llvm_type(np.dtype(dtype), first.lanes // 2)
    return cellwise(
        lambda *cells: intrinsic(f"llvm.x86.{name}", result, *cells),
        first,
        second,
        dtype=np.dtype(dtype),
    )


def dot_byte_pairs(unsigned: Tile, signed: Tile) -> Tile:
    """AVX2 and AVX-512: to 16 bits, where a sum that does not fit would saturate."""
    name = {32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}[signed.lanes]
    return _sums_of_products(name, unsigned, signed, np.int16)


def dot_short_pairs(first: Tile, second: Tile) -> Tile:
    """From int16 lanes to int32 ones, each the sum of two neighbouring products."""
    if TARGET.is_x86:
        name = {8: "sse2.pmadd.wd", 16: "avx2.pmadd.wd", 32: "avx512.pmaddw.d.512"}[first.lanes]
        return _sums_of_products(name, first, second, np.int32)
    products = first.astype(np.int32) * second.astype(np.int32)
    even, odd = (permute(products, range(start, first.lanes, 2)) for start in (0, 1))
    return even + odd


def dot_bytes(sums: Tile, first: Tile, second: Tile) -> Tile:
    """Add to each int32 lane the four products of the bytes in that lane of the other two tiles.

    With VNNI, those of `first` are unsigned. With Arm's `sdot`, both are signed, and `first` may
    be one lane of a register.
    """
    if TARGET.is_x86:
        return _x86(f"avx512.vpdpbusd.{32 * sums.lanes}", sums, first, second)
    return _neon("sdot.v4i32.v16i8", sums, second.view(np.int8), first.view(np.int8))


def add_pairs(tile: Tile) -> Tile:
    """Each two neighbouring unsigned lanes, added into one that is twice as wide."""
    wide, bits = tile.view(f"u{2 * tile.dtype.itemsize}"), 8 * tile.dtype.itemsize
    if not TARGET.is_arm:
        return (wide & (2**bits - 1)) + (wide >> bits)
    name, result = f"llvm.aarch64.neon.uaddlp.{wide.suffix}.{tile.suffix}", wide.cells[0][0].type
    return cellwise(lambda cell: intrinsic(name, result, cell), tile, dtype=wide.dtype)


def load_pair(at: Pointer, lanes: int) -> list[Tile]:
    """Two neighbouring elements, each in every lane of a vector. NEON does that in one instruction."""
    if not TARGET.is_arm:
        return [at[index].splat(lanes) for index in range(2)]
    kind = llvm_type(at.dtype, lanes)
    name = f"llvm.aarch64.neon.ld2r.{Tile(at.dtype, [[kind(None)]]).suffix}.p0"
    pair = intrinsic(name, ir.LiteralStructType([kind, kind]), at.address)
    return [Tile(at.dtype, [[BUILDER.get().extract_value(pair, index)]]) for index in range(2)]


def select_bits(mask: Tile, chosen: Tile, otherwise: Tile) -> Tile:
    """`where` for each bit. On Arm the mask is hidden, or LLVM would rewrite `bsl` as longer logic."""
    mask = held(mask) if TARGET.is_arm else mask
    return (chosen & mask) | (otherwise & (mask ^ -1))


def held(tile: Tile, keeps_order: bool = False) -> Tile:
    """The same values, in registers, where LLVM cannot see how they came about or reorder them."""
    constraint = "=w,0" if TARGET.is_arm else "=v,0"

    def through_no_instruction(cell: ir.Value) -> ir.Value:
        signature = ir.FunctionType(cell.type, [cell.type])
        return BUILDER.get().asm(signature, "", constraint, [cell], side_effect=keeps_order)

    return cellwise(through_no_instruction, tile)


def in_turn(tile: Tile) -> Tile:
    """LLVM tends to begin all of a step's work at once, and then to run out of registers.

    It keeps these marks in their order, and begins no later load before one of them.
    """
    return held(tile, keeps_order=True) if TARGET.has("neon") or TARGET.has("avx2") else tile


def ternary(logic: Callable[[int, int, int], int], a: Tile, b: Tile, c: Tile) -> Tile:
    """AVX-512: any bitwise function of three int32 tiles, in one instruction."""
    truth_table = _I32(logic(0xF0, 0xCC, 0xAA) & 0xFF)
    return _x86("avx512.pternlog.d.512", *align(a, b, c), immediate=[truth_table])
