"""The records that a search keeps on its stack of cells, and on its path. All fields are floats."""

import numpy as np
from numpy.typing import NDArray

from valuation.jit.types import FieldViews, Floats

# The kinds of decision. The last is ignored if no state of its range remains.
EXCLUDE, INCLUDE, INCLUDE_IF_POSSIBLE = range(3)


class Decisions(FieldViews):
    """A path. Each decision restricts a variable to a range of states, or excludes that range."""

    variable: Floats
    low_state: Floats
    high_state: Floats
    bound: Floats  # That of the node where it was made.
    kind: Floats


class Frames(FieldViews):
    """The cells before a level. A component's has the variable 0, and its cache key as states."""

    variable: Floats
    low_state: Floats
    high_state: Floats
    bound: Floats
    trail_top: Floats  # The length of the trail before the level.


class Steps(FieldViews):
    """The header of a table that gives the costs of a variable's states. Its axes follow it."""

    previous: Floats
    variable: Floats
    min_excess: Floats  # For the best solution of a leaf, any other option costs this much more.
    table_offset: Floats
    own_axis: Floats
    stop: Floats
    dominant_state: Floats  # -1 if the variable is eliminated.
    last_table: Floats  # Otherwise the steps from this one back to `previous` add to the costs.


class Axes(FieldViews):
    """The header of an axis of a step. The original index of each state follows it."""

    variable: Floats
    stride: Floats
    size: Floats


class Pools(FieldViews):
    """The header of a pool, which is a step with the variable 0. Each column's variable follows."""

    previous: Floats
    variable: Floats
    min_excess: Floats
    width: Floats
    capacity: Floats
    limit: Floats  # A solution must cost less.
    first_slot: Floats
    first_row: Floats  # An offset in `Network.rows`.


class Slots(FieldViews):
    """Slot i of a pool describes row i, and holds element i of two lists of slots."""

    cost: Floats  # inf if the row is unused.
    applied_step: Floats  # The last step applied to the row.
    heap: Floats  # A heap with the worst slot first.
    active: Floats  # The slots that are being extended.


DECISION_LENGTH, FRAME_LENGTH = Decisions.count_fields(), Frames.count_fields()
STEP_HEADER_LENGTH, AXIS_HEADER_LENGTH = Steps.count_fields(), Axes.count_fields()
POOL_HEADER_LENGTH, SLOT_LENGTH = Pools.count_fields(), Slots.count_fields()
DECISION_DTYPE = np.dtype([(name, np.float64) for name in Decisions.__annotations__])

type Path = NDArray[np.void]  # Of `DECISION_DTYPE`.
