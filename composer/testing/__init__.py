"""The test kit: try a brick, or a whole solution, from pytest."""

from broker_runtime import foreign as dialects
from composer.testing.brick import BrickResult, run_brick
from composer.testing.solution import SolutionResult, run_solution

__all__ = ["BrickResult", "SolutionResult", "run_brick", "run_solution"]

dialects.install()
