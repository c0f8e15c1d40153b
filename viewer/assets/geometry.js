// Graphviz has laid out each group with the groups inside it folded. Unfolding one stretches the
// rows and columns that it lies in, which keeps the order of everything and lets nothing overlap.

const MARGIN = 14;
const HEADER = 26;

// A rising function under which each [from, to, length] becomes at least that long.
function stretch(demands) {
  const cuts = [...new Set(demands.flatMap(([from, to]) => [from, to]))].sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((to, k) => {
    const covering = demands.filter((demand) => demand[0] <= cuts[k] && demand[1] >= to);
    const scale = Math.max(1, ...covering.map(([a, b, length]) => length / (b - a)));
    return [cuts[k], to, scale - 1];
  });
  return (x) => pieces.reduce(
    (sum, [from, to, extra]) => sum + extra * Math.max(0, Math.min(x, to) - from), x);
}

// The size of an unfolded group, with its boxes, its ports by wire, and the paths of its edges.
function measure(stage, group) {
  const { drawing, links } = stage.levels[group.id];
  const inner = group.children.map((x) => (stage.open.has(x.id) ? measure(stage, x) : null));
  const demands = (axis, length) => inner.flatMap((level, k) => {
    const [centre, half] = [drawing.boxes[k][axis], drawing.boxes[k][axis + 2] / 2];
    return level ? [[centre - half, centre + half, level[length]]] : [];
  });
  const [across, down] = [stretch(demands(0, "width")), stretch(demands(1, "height"))];
  const [top, bottom] = group.parent ? [HEADER, MARGIN] : [0, 0];
  const width = Math.max(across(drawing.size[0]) + 2 * MARGIN, 7.3 * group.label.length + 44);
  const height = down(drawing.size[1]) + top + bottom;
  const left = (width - across(drawing.size[0])) / 2;
  const place = ([x, y]) => [left + across(x), top + down(y)];

  const boxes = drawing.boxes.map(([x, y, w, h], k) => {
    const [from, to] = [place([x - w / 2, y - h / 2]), place([x + w / 2, y + h / 2])];
    const size = inner[k] ?? { width: w, height: h };
    return {
      node: group.children[k], level: inner[k], width: size.width, height: size.height,
      x: (from[0] + to[0] - size.width) / 2, y: (from[1] + to[1] - size.height) / 2,
      row: [from[1], to[1]], was: [x, y],
    };
  });
  const rows = [...new Set(drawing.boxes.slice(0, inner.length).flatMap(
    ([, y, , h]) => [y - h / 2, y + h / 2]))].sort((a, b) => a - b);
  const level = { width, height, boxes: boxes.slice(0, inner.length), ports: [{}, {}], edges: [] };

  // The points by which a wire enters a box (side 0) or leaves it (side 1), from the outside in.
  function approach(box, side, wire, end) {
    if (!box.node) {
      level.ports[1 - side][wire] = box.x;
      return [[box.x, box.y], [box.x, side ? 0 : height]];
    }
    const offset = Math.max(-box.width / 2 + 8, Math.min(box.width / 2 - 8, end[0] - box.was[0]));
    const x = box.x + (box.level ? box.level.ports[side][wire] : box.width / 2 + offset);
    return [[x, box.row[side]], [x, box.y + side * box.height]];
  }

  for (const [tail, head, wire, number] of links) {
    const [from, to] = [boxes[tail], boxes[head]];
    const curve = drawing.curves[number].length ? drawing.curves[number] : [from.was, to.was];
    const start = approach(from, 1, wire, curve[0]).reverse();
    const end = approach(to, 0, wire, curve.at(-1));
    const ends = [drawing.boxes[tail], drawing.boxes[head]].sort((a, b) => a[1] - b[1]);
    const between = rows.filter(
      (y) => y > ends[0][1] + ends[0][3] / 2 + 1 && y < ends[1][1] - ends[1][3] / 2 - 1);
    const passed = crossings(curve, between).map(place);
    const points = [...start, ...(from.was[1] < to.was[1] ? passed : passed.reverse()), ...end];
    level.edges.push({ wire, path: smooth(points), target: to.node, arrow: to.node && !to.level });
  }
  return level;
}

// Where a chain of Bézier curves passes each of the heights.
function crossings(curve, heights) {
  if (!heights.length) return [];
  const samples = [curve[0]];
  for (let k = 0; k + 3 < curve.length; k += 3) {
    for (let step = 1; step <= 12; step++) {
      const [t, s] = [step / 12, 1 - step / 12];
      const weights = [s * s * s, 3 * s * s * t, 3 * s * t * t, t * t * t];
      samples.push([0, 1].map((axis) => weights.reduce((sum, w, n) => sum + w * curve[k + n][axis], 0)));
    }
  }
  return heights.flatMap((y) => {
    const k = samples.findIndex((p, n) => n && (p[1] - y) * (samples[n - 1][1] - y) <= 0);
    if (k < 0) return [];
    const [a, b] = [samples[k - 1], samples[k]];
    return [[a[0] + (b[0] - a[0]) * ((y - a[1]) / (b[1] - a[1]) || 0), y]];
  });
}

// A path through the points that never swings out beyond them, and is upright at its ends.
function smooth(all) {
  const points = all.filter((p, k) => !k || Math.hypot(p[0] - all[k - 1][0], p[1] - all[k - 1][1]) > 0.5);
  const slope = (a, b) => (b[0] - a[0]) / (b[1] - a[1] || 1);
  const slopes = points.map((p, k) => {
    if (!k || k === points.length - 1) return 0;
    const [before, after] = [slope(points[k - 1], p), slope(p, points[k + 1])];
    return before * after > 0 ? (2 * before * after) / (before + after) : 0;
  });
  return points.map(([x, y], k) => {
    if (!k) return `M${x} ${y}`;
    const [a, reach] = [points[k - 1], (y - points[k - 1][1]) * 0.45];
    return `C${a[0] + slopes[k - 1] * reach} ${a[1] + reach} ${x - slopes[k] * reach} ${y - reach} ${x} ${y}`;
  }).join("");
}
