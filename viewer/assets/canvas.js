// Draws a stage, and moves the camera over it.

const data = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("canvas");
const scene = document.getElementById("scene");
const state = { stage: null, selected: null, found: new Set(), boxes: new Map(), size: null };
const MOST_CHIPS = 14;

for (const [name, stage] of Object.entries(data.stages)) {
  Object.assign(stage, { name, open: new Set(stage.unfolded), camera: null });
  stage.nodes.forEach((node, id) => {
    Object.assign(node, { id, stage, children: [], sources: [], parent: stage.nodes[node.parent] });
    node.parent?.children.push(node);
  });
}

const ancestors = (node) => (node.parent ? [...ancestors(node.parent), node.parent] : []);
const descendants = (node) => [node, ...node.children.flatMap(descendants)];
const colours = (kernel) => data.colours[kernel % data.colours.length];

function shape(parent, tag, attributes, text) {
  const element = parent.appendChild(document.createElementNS(canvas.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return element;
}

function tint(element, node) {
  if (node.kernel === undefined) return;
  element.style.setProperty("--fill", colours(node.kernel)[0]);
  element.style.setProperty("--border", colours(node.kernel)[1]);
}

function drawBox(layer, { node, level, width, height }, x, y) {
  const fold = node.children.length ? (level ? "unfolded" : "folded") : "";
  const element = shape(layer, "g", {
    class: `node ${node.kind} ${fold}`, transform: `translate(${x} ${y})`,
    "data-id": node.id, tabindex: 0, role: "button",
  });
  tint(element, node);
  const isEnd = node.kind === "input" || node.kind === "output";
  shape(element, "rect", { class: "box", width, height, rx: isEnd ? 18 : 7 });
  const baseline = level || node.types ? 17 : 24;
  const left = level ? 26 : width / 2 + (fold ? 9 : 0);
  shape(element, "text", { class: "label", x: left, y: baseline }, node.label);
  if (!level && node.types) shape(element, "text", { class: "types", x: width / 2, y: 31 }, node.types);
  if (fold) {
    const toggle = shape(element, "g", { class: "toggle", transform: `translate(14 ${baseline - 4})` });
    shape(toggle, "circle", { r: 6.5 });
    shape(toggle, "path", { d: level ? "M-3.5 0h7" : "M-3.5 0h7M0-3.5v7" });
  }
  if (fold === "folded" && node.kernel === undefined) drawChips(element, node, width, height);
  state.boxes.set(node, { x, y, width, height, element });
}

// A folded group shows the colours of the kernels inside it.
function drawChips(element, node, width, height) {
  node.kernels ??= [...new Set(descendants(node).flatMap((x) => x.kernel ?? []))].slice(0, MOST_CHIPS);
  const each = Math.min(14, (width - 16) / node.kernels.length);
  node.kernels.forEach((kernel, k) => shape(element, "rect", {
    x: width / 2 + (k - node.kernels.length / 2) * each, y: height - 5.5,
    width: each - 1.5, height: 3, rx: 1.5, fill: colours(kernel)[1],
  }));
}

function drawLevel(layers, level, x, y) {
  const edges = shape(layers.edges, "g", { transform: `translate(${x} ${y})` });
  for (const { wire, path, arrow, target } of level.edges) {
    const edge = shape(edges, "path", { class: "edge", d: path, ...(arrow && { "marker-end": "url(#arrow)" }) });
    shape(edge, "title", {}, state.stage.wires[wire][1]);
    state.edges.push({ wire, target, element: edge });
  }
  for (const box of level.boxes) {
    drawBox(box.level ? layers.groups : layers.boxes, box, x + box.x, y + box.y);
    if (box.level) drawLevel(layers, box.level, x + box.x, y + box.y);
  }
}

function draw() {
  scene.replaceChildren();
  Object.assign(state, { boxes: new Map(), edges: [], size: measure(state.stage, state.stage.nodes[0]) });
  const [groups, edges, boxes] = [0, 1, 2].map(() => shape(scene, "g", {}));
  drawLevel({ groups, edges, boxes }, state.size, 0, 0);
  highlight();
}

// The wires that enter a node and those that leave it, each with the leaves at its far end.
function neighbours(node) {
  const [inside, { edges, wires, nodes }] = [new Set(descendants(node)), node.stage];
  const crossing = edges.map(([wire, to]) => ({ wire, from: nodes[wires[wire][0]], to: nodes[to] }));
  return [
    crossing.filter(({ from, to }) => !inside.has(from) && inside.has(to)),
    crossing.filter(({ from, to }) => inside.has(from) && !inside.has(to)),
  ];
}

function highlight() {
  const { selected, found } = state;
  const holders = new Set([...found].flatMap(ancestors));
  for (const [node, { element }] of state.boxes) {
    element.classList.toggle("selected", node === selected);
    const hides = holders.has(node) && !state.stage.open.has(node.id);
    element.classList.toggle("found", found.has(node) || hides);
  }
  const [entering, leaving] = (selected ? neighbours(selected) : [[], []]).map(
    (side) => new Set(side.map(({ wire }) => wire)));
  const route = new Set(selected ? [...ancestors(selected), ...descendants(selected)] : []);
  for (const { wire, target, element } of state.edges) {
    element.classList.toggle("lit", leaving.has(wire) || (entering.has(wire) && (!target || route.has(target))));
  }
}

function aim(x, y, zoom) {
  state.stage.camera = { x, y, zoom };
  scene.setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
}

// With `least`, a long graph is shown from its top at a size that can be read.
function fit(least = 0) {
  const [room, { width, height }] = [canvas.getBoundingClientRect(), state.size];
  const [across, down] = [(room.width - 32) / width, (room.height - 32) / height];
  const zoom = Math.max(0.005, least / 2, Math.min(1.25, across, Math.max(least, down)));
  aim((room.width - width * zoom) / 2, Math.max(16, (room.height - height * zoom) / 2), zoom);
}

function zoomAt(x, y, factor) {
  const camera = state.stage.camera;
  const zoom = Math.max(0.005, Math.min(4, camera.zoom * factor));
  const ratio = zoom / camera.zoom;
  aim(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, zoom);
}

function centreOn(node) {
  const [room, box] = [canvas.getBoundingClientRect(), state.boxes.get(node)];
  const zoom = Math.max(state.stage.camera.zoom, 0.8);
  const middle = box.y + Math.min(box.height / 2, (room.height / 2 - 24) / zoom);
  aim(room.width / 2 - (box.x + box.width / 2) * zoom, room.height / 2 - middle * zoom, zoom);
}
