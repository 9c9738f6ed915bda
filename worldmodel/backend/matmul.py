"""Matrix products in the forms that are quickest once compiled. Tracing swaps them in."""

from collections.abc import Callable

import torch
from torch import Tensor

# With a side this short, a library call costs more than the arithmetic.
_FUSED_UP_TO = 2
# With fewer columns than this, and more rows, MKL is up to five times quicker at the transpose.
_FEW_COLUMNS = 16


def quicker_form(*operands: Tensor) -> Callable[..., Tensor] | None:
    """For `mm`'s operands, or `addmm`'s, which begin with a bias."""
    *bias, left, right = operands
    if left.dtype != torch.float32:
        return None
    rows, inner, columns = *left.shape, right.shape[1]
    shortest, middle, _ = sorted((rows, inner, columns))
    is_narrow = shortest <= _FUSED_UP_TO < middle
    if bias:  # `addmm` first copies it into every row; added afterwards, it fuses with what follows
        return _bias_afterwards if is_narrow or (left.is_cpu and bias[0].dim() == 1) else None
    if is_narrow:
        return _fused
    is_tall = columns < _FEW_COLUMNS <= min(rows, inner)
    return _transposed if is_tall and left.is_cpu and right.stride(1) == 1 else None


def _bias_afterwards(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return left.mm(right) + bias  # not @, which would be traced whole, as `matmul`


def _fused(left: Tensor, right: Tensor) -> Tensor:
    return (left[:, :, None] * right).sum(1)


def _transposed(left: Tensor, right: Tensor) -> Tensor:
    return right.T.mm(left.T).T.contiguous()
