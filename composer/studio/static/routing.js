// The way that each wire takes. One that would pass behind a node goes along a lane above or beneath it.

const CLEARANCE = 18; // half the gap between two rows, and more than a badge stands out
const SPACING = 9; // between wires in one lane
const TURN = 92; // less than the gap between two columns
const SWING = 56;
const STEP = 8;

export class Router {
  /** Each of the nodes' `outlines` is its left, top, right and bottom. */
  constructor(outlines) {
    this.outlines = outlines;
    this.lanes = [];
  }

  /** A wire's path, and its middle. */
  route(from, to) {
    const [[x1, y1], [x2, y2]] = [from, to];
    if (x1 - x2 > SWING) {
      const lane = this.lane(x2, x1, from, to, Math.max(y1, y2) + 1);
      const out = `M${x1} ${y1}C${x1 + SWING} ${y1} ${x1 + SWING} ${lane} ${x1} ${lane}`;
      return { path: `${out}H${x2}C${x2 - SWING} ${lane} ${x2 - SWING} ${y2} ${x2} ${y2}`, middle: [(x1 + x2) / 2, lane] };
    }
    const between = this.outlines.filter(([left, , right]) => left < x2 - 1 && right > x1 + 1);
    const direct = bend(from, to, Math.min(120, Math.max(36, Math.abs(x2 - x1) / 2 + Math.abs(y2 - y1) / 8)));
    if (!between.some((outline) => touches(direct, outline))) return { path: `M${from}${spelled(direct)}`, middle: [(x1 + x2) / 2, (y1 + y2) / 2] };
    const start = Math.max(x1, Math.min(x1 + TURN, ...between.map(([left]) => left - 4)));
    const end = Math.min(x2, Math.max(x2 - TURN, ...between.map(([, , right]) => right + 4)));
    const lane = this.lane(x1 + 1, x2 - 1, from, to, (y1 + y2) / 2 + 1);
    const [out, back] = [bend(from, [start, lane]), bend([end, lane], to)];
    return { path: `M${from}${spelled(out)}H${end}${spelled(back)}`, middle: [(start + end) / 2, lane] };
  }

  /** The free height that is the least detour, and of those the nearest to `near`. Wires with an end in common may share one. */
  lane(left, right, from, to, near) {
    const nodes = this.outlines.filter((it) => it[0] < right && it[2] > left);
    const isOther = (lane) => lane.left < right && lane.right > left && `${lane.from}` !== `${from}` && `${lane.to}` !== `${to}`;
    const wires = this.lanes.filter(isOther).map((lane) => lane.y);
    const heights = [from[1], to[1], ...nodes.flatMap((it) => [it[1] - CLEARANCE, it[3] + CLEARANCE]), ...wires.flatMap((y) => [y - SPACING, y + SPACING])];
    const isFree = (y) => nodes.every((it) => y <= it[1] - SPACING || y >= it[3] + SPACING) && wires.every((other) => Math.abs(y - other) >= SPACING);
    const cost = (y) => Math.abs(y - from[1]) + Math.abs(y - to[1]) + Math.abs(y - near) / 100 - (y === from[1] || y === to[1] ? CLEARANCE : 0);
    const y = heights.toSorted((one, other) => cost(one) - cost(other)).find(isFree);
    this.lanes.push({ left, right, from, to, y });
    return y;
  }
}

const bend = ([x1, y1], [x2, y2], reach = (x2 - x1) / 2) => [[x1, y1], [x1 + reach, y1], [x2 - reach, y2], [x2, y2]];
const spelled = ([, ...points]) => `C${points.join(" ")}`;

function touches([a, b, c, d], [left, top, right, bottom]) {
  if (Math.max(a[1], d[1]) < top - SPACING || Math.min(a[1], d[1]) > bottom + SPACING) return false;
  const steps = Math.ceil(Math.hypot(d[0] - a[0], d[1] - a[1]) / STEP);
  for (let step = 1; step < steps; step++) {
    const [t, u] = [step / steps, 1 - step / steps];
    const [x, y] = [0, 1].map((axis) => u ** 3 * a[axis] + 3 * u * u * t * b[axis] + 3 * u * t * t * c[axis] + t ** 3 * d[axis]);
    if (x > left - SPACING && x < right + SPACING && y > top - SPACING && y < bottom + SPACING) return true;
  }
  return false;
}
