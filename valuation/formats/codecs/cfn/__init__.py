"""toulbar2's cost function networks."""

from valuation.formats.codecs.cfn.reader import parse
from valuation.formats.codecs.cfn.writer import render

__all__ = ["parse", "render"]
