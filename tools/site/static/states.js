// Finds the recorded state nearest to a requested one. A state has a position for each control.
"use strict";

const CLICK_ERROR_COST = 12; // a click error of 5% of the image costs about one slider change

const isEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);

function findMinimum(items, getCost) {
  const costs = items.map(getCost);
  return items[costs.indexOf(Math.min(...costs))];
}

class StateIndex {
  constructor({ controls, initialStates }, states) {
    Object.assign(this, { controls, initialStates, states });
    // For each control, the groups of states that differ in that control alone.
    this.groups = controls.map((_, axis) => {
      const groups = new Map();
      for (const state of states) {
        const key = String(
          state.map((position, i) => (i === axis ? "" : JSON.stringify(position))),
        );
        if (!groups.has(key)) groups.set(key, []);
        groups.get(key).push(state);
      }
      return [...groups.values()].filter((group) => group.length > 1);
    });
  }

  // The cost of changing the controls other than `axis` between two states.
  getChangeCost(from, to, axis) {
    const costs = this.controls.map(({ kind, options, movesClick }, i) => {
      const [a, b] = [from[i], to[i]];
      if (i === axis || isEqual(a, b)) return 0;
      if (kind === "click") return 0.3 + (a && b ? Math.hypot(a[0] - b[0], a[1] - b[1]) / 300 : 1);
      if (kind === "slider" || kind === "play") return 0.3 + Math.abs(a - b) / options.length;
      return movesClick ? 100 : 3;
    });
    return costs.reduce((sum, cost) => sum + cost, 0);
  }

  // The states that the control `axis` can reach, with the smallest change of the others.
  findGroup(from, axis) {
    const getCost = ([state]) => this.getChangeCost(from, state, axis);
    return findMinimum(this.groups[axis], getCost) ?? [from];
  }

  // With `mustAdvance`, choose the next recorded position even if the current one is nearer.
  snapSlider(from, axis, target, mustAdvance) {
    const group = this.findGroup(from, axis);
    const ahead = group.filter((state) => (state[axis] - from[axis]) * (target - from[axis]) > 0);
    const candidates = mustAdvance && ahead.length ? ahead : group;
    return findMinimum(candidates, (state) => Math.abs(state[axis] - target));
  }

  snapOption(from, axis, option) {
    const initial =
      this.controls[axis].movesClick && this.initialStates.find((state) => state[axis] === option);
    const target = from.map((position, i) =>
      initial && this.controls[i].kind === "click" ? initial[i] : position,
    );
    const candidates = this.states.filter((state) => isEqual(state[axis], option));
    return findMinimum(candidates, (state) => this.getChangeCost(target, state, axis)) ?? from;
  }

  // Other controls may change, if that greatly reduces the click error.
  snapClick(from, axis, [row, col], imageSize) {
    const getError = (point) =>
      point ? Math.hypot(point[0] - row, point[1] - col) / imageSize : 1;
    const isSingle = this.controls[axis].kind === "click";
    const candidates = isSingle ? this.states : this.findContinuations(from[axis], axis);
    const getCost = (state) =>
      CLICK_ERROR_COST * getError(isSingle ? state[axis] : state[axis].at(-1)) +
      this.getChangeCost(from, state, axis);
    return findMinimum(candidates, getCost) ?? from;
  }

  // The states with one click more than `clicks`. If there are none, a click replaces the last.
  findContinuations(clicks, axis) {
    const longer = this.states.filter(
      (state) => state[axis].length && isEqual(state[axis].slice(0, -1), clicks),
    );
    if (longer.length || !clicks.length) return longer;
    return this.findContinuations(clicks.slice(0, -1), axis);
  }
}
