"""Arithmetic on `Lanes`. A three-vector is kept in three consecutive rows of a table."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calib.nuclear.qmd.jit import inline
from calib.nuclear.qmd.lanes import Lanes, broadcast, exp2, fma, load, store, total, where

Table: TypeAlias = NDArray[np.float32]
Vector: TypeAlias = tuple[Lanes, Lanes, Lanes]
LN2 = math.log(2)


@inline
def gaussian(exponent: Lanes) -> Lanes:
    """2**exponent for exponent <= 0, and exactly 0 far out, where float32 would underflow."""
    return where(exponent > -40, exp2(exponent), 0)


@inline
def zero() -> Vector:
    return broadcast(0), broadcast(0), broadcast(0)


@inline
def one_of(table: Table, row: int, i: int) -> Vector:
    """Column i, in every lane."""
    return broadcast(table[row, i]), broadcast(table[row + 1, i]), broadcast(table[row + 2, i])


@inline
def offset(a: Vector, table: Table, row: int, j: int) -> Vector:
    """a minus the columns from j on."""
    return a[0] - load(table, row, j), a[1] - load(table, row + 1, j), a[2] - load(table, row + 2, j)


@inline
def dot(a: Vector, b: Vector) -> Lanes:
    return fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0]))


@inline
def add_scaled(a: Vector, factor: Lanes, b: Vector) -> Vector:
    return fma(factor, b[0], a[0]), fma(factor, b[1], a[1]), fma(factor, b[2], a[2])


@inline
def add_to_block(table: Table, row: int, j: int, factor: Lanes, a: Vector) -> None:
    store(table, row, j, fma(factor, a[0], load(table, row, j)))
    store(table, row + 1, j, fma(factor, a[1], load(table, row + 1, j)))
    store(table, row + 2, j, fma(factor, a[2], load(table, row + 2, j)))


@inline
def store_total(table: Table, row: int, i: int, a: Vector) -> None:
    table[row, i], table[row + 1, i], table[row + 2, i] = total(a[0]), total(a[1]), total(a[2])
