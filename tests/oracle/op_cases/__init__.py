"""The table of treadle.ops against PyTorch. Each family of operators adds its rows in a file of its own."""

from op_cases import attention, convolution, experts, gemm, norms, rows
from op_cases.trial import CASES

__all__ = ["CASES", "attention", "convolution", "experts", "gemm", "norms", "rows"]
