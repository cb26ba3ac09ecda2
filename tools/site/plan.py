"""Choose the states of an explorer to record, in order of priority, within a budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

from tools.site.controls import Control, Position

State = tuple[Position, ...]
SINGLE_CONTROL_BUDGET = 0.45  # the fraction used before any two controls change together
GRID_OVERRUN_LIMIT = 1.2  # a layer of the grid may exceed the budget up to this fraction
GRID_DENSITY = {"menu": 3, "text": 3, "play": 3, "click": 2}  # relative to a slider


def plan_states(
    controls: Sequence[Control], get_used_budget: Callable[[], float], recorded: Iterable[State]
) -> Iterator[State]:
    """Yield states that are not in `recorded`. `get_used_budget` returns a fraction.

    Each control is sampled finely with the others at their initial positions, and all of them
    together on a coarser grid. The grid is complete, so on it each control moves independently.
    """
    start = tuple(control.positions[0] for control in controls)
    visited = set(recorded)
    initial_count = len(visited)

    def take_new_states(states: Iterable[State], budget_limit: float) -> Iterator[State]:
        for state in states:
            if state not in visited and get_used_budget() < budget_limit:
                visited.add(state)
                yield state

    yield from take_new_states(_vary_single_controls(controls, start), SINGLE_CONTROL_BUDGET)
    sizes = [1] * len(controls)
    growing = {index for index, control in enumerate(controls) if len(control.positions) > 1}
    while growing:
        index = min(growing, key=lambda i: (sizes[i] / GRID_DENSITY.get(controls[i].kind, 1), i))
        axes = [control.positions[:size] for control, size in zip(controls, sizes, strict=True)]
        axes[index] = [controls[index].positions[sizes[index]]]
        layer = [state for state in product(*axes) if state not in visited]
        cost_per_state = get_used_budget() / max(1, len(visited) - initial_count)
        fits = get_used_budget() + cost_per_state * len(layer) <= 1
        if fits:
            yield from take_new_states(layer, GRID_OVERRUN_LIMIT)
            sizes[index] += 1
        if not fits or sizes[index] == len(controls[index].positions):
            growing.remove(index)
    yield from take_new_states(_vary_single_controls(controls, start), 1)


def _vary_single_controls(controls: Sequence[Control], start: State) -> Iterator[State]:
    """Yield the states that differ from `start` in one control: round-robin, menus first."""
    changes = [
        (control.kind not in ("menu", "text", "toggle") or rank > 5, rank, index)
        for index, control in enumerate(controls)
        for rank in range(1, len(control.positions))
    ]
    for _, rank, index in sorted(changes):
        yield (*start[:index], controls[index].positions[rank], *start[index + 1 :])
