// What the mouse and the keys do.

const search = document.getElementById("search");
const READABLE_ZOOM = 0.75;

function select(node) {
  state.selected = node;
  highlight();
  if (node) showNode(node);
  else if (search.value.trim()) showMatches([...state.found]);
  else showSummary();
}

function find() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (node) => {
    const text = [node.name ?? node.label, node.types, data.places[node.place]?.[0]].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  state.found = new Set(words.length ? state.stage.nodes.slice(1).filter(matches) : []);
  select(null);
}

function show(stage) {
  Object.assign(state, { stage, selected: null });
  for (const tab of document.querySelectorAll("nav button")) {
    tab.setAttribute("aria-current", tab.textContent === stage.name);
  }
  draw();
  find();
  if (stage.camera) aim(stage.camera.x, stage.camera.y, stage.camera.zoom);
  else fit(READABLE_ZOOM);
}

function reveal(node) {
  ancestors(node).forEach((group) => node.stage.open.add(group.id));
  show(node.stage);
  select(node);
  centreOn(node);
}

// The top of the group stays where it is on the screen.
function toggle(group) {
  const [{ open, camera }, before] = [state.stage, state.boxes.get(group)];
  if (!open.delete(group.id)) {
    // A group that is all there is in another unfolds with it.
    for (let x = group; x?.children.length; x = x.children.length === 1 ? x.children[0] : null) open.add(x.id);
  }
  draw();
  const after = state.boxes.get(group);
  const shift = before.x + before.width / 2 - after.x - after.width / 2;
  aim(camera.x + shift * camera.zoom, camera.y + (before.y - after.y) * camera.zoom, camera.zoom);
  after.element.focus({ preventScroll: true });
}

function unfoldOnly(ids) {
  state.stage.open = new Set(ids);
  draw();
  fit(READABLE_ZOOM);
}

const nodeAt = (event) => state.stage.nodes[event.target.closest(".node")?.dataset.id] ?? null;

let drag = null;
let toggledAt = -Infinity;
canvas.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, y: event.clientY, camera: state.stage.camera, moved: false };
});
addEventListener("pointermove", (event) => {
  if (!drag || !event.buttons) return;
  const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
  drag.moved ||= Math.hypot(dx, dy) > 4;
  if (drag.moved) aim(drag.camera.x + dx, drag.camera.y + dy, drag.camera.zoom);
});
addEventListener("pointerup", () => setTimeout(() => (drag = null)));
canvas.addEventListener("click", (event) => {
  if (drag?.moved || event.detail > 1) return;
  if (!event.target.closest(".toggle")) return select(nodeAt(event));
  toggledAt = event.timeStamp;
  toggle(nodeAt(event));
});
canvas.addEventListener("dblclick", (event) => {
  // Its first click may have been on the button, and have done the work.
  if (event.timeStamp - toggledAt > 500 && nodeAt(event)?.children.length) toggle(nodeAt(event));
});
canvas.addEventListener("keydown", (event) => {
  const node = nodeAt(event);
  if (event.key !== "Enter" || !node) return;
  select(node);
  if (node.children.length) toggle(node);
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const room = canvas.getBoundingClientRect();
  const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002;
  zoomAt(event.clientX - room.left, event.clientY - room.top, Math.exp(-event.deltaY * rate));
}, { passive: false });

search.addEventListener("input", find);
search.addEventListener("keydown", (event) => {
  const matches = [...state.found];
  if (event.key === "Enter" && matches.length) {
    reveal(matches[(matches.indexOf(state.selected) + 1) % matches.length]);
  }
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") select(null);
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
document.getElementById("fit").onclick = () => fit();
document.getElementById("fold").onclick = () => unfoldOnly([0]);
document.getElementById("unfold").onclick = () => {
  unfoldOnly([0, ...[...state.boxes.keys()].filter((x) => x.children.length).map((x) => x.id)]);
};

for (const stage of Object.values(data.stages)) {
  const tab = write("button", stage.name, document.getElementById("stages"));
  tab.onclick = () => show(stage);
  if (!stage.levels) Object.assign(tab, { disabled: true, title: `It is large: draw it with --stage ${stage.name}` });
}
show(data.stages[data.first]);
