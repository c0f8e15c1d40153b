// The side panel. Names and source are only ever set as `textContent`.

const panel = document.getElementById("panel");
const MOST_LINKS = 24;

for (const stage of Object.values(data.stages)) {
  for (const node of stage.nodes) {
    for (const [later, [note, , ids]] of Object.entries(node.fates ?? {})) {
      if (stage.name === "graph" && !note) ids.forEach((id) => data.stages[later].nodes[id].sources.push(node));
    }
  }
}

function write(tag, text, parent = panel) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function writeLinks(nodes, count = nodes.length) {
  for (const node of nodes.slice(0, MOST_LINKS)) {
    const link = write("button", node.label);
    write("span", node.types ?? "", link);
    Object.assign(link, { className: "link", title: node.text ?? "", disabled: !node.stage.levels });
    link.onclick = () => reveal(node);
    tint(link, node);
  }
  const rest = count - Math.min(nodes.length, MOST_LINKS);
  if (rest > 0) write("p", `and ${rest} more`);
}

function writeSection(title, nodes) {
  if (!nodes.length) return;
  write("h3", title);
  writeLinks([...new Set(nodes)]);
}

function writePlace(node, prefix = "") {
  if (node.place === undefined) return;
  const [place, source] = data.places[node.place];
  write("p", prefix + place);
  if (source) write("pre", source);
}

function showNode(node) {
  panel.replaceChildren();
  write("h2", node.name ?? node.label);
  if (node.text || node.types) write("pre", node.text ?? node.types);
  if (node.children.length) {
    write("p", `${descendants(node).filter((x) => !x.children.length).length} ops inside`);
  }
  const callers = ancestors(node).filter((x) => ["call", "kernel"].includes(x.kind) && x.place !== undefined).reverse();
  if (node.place !== undefined || callers.length) write("h3", "Source");
  writePlace(node);
  for (const caller of callers) writePlace(caller, `in ${caller.label}, from `);
  for (const stage of Object.values(data.stages)) {
    if (!node.fates?.[stage.name]) continue;
    const [note, count, ids] = node.fates[stage.name];
    write("h3", `In ${stage.name}`);
    if (note || !count) write("p", note || "No op of its own.");
    writeLinks(ids.map((id) => stage.nodes[id]), count);
  }
  if (node.kind === "call" && node.stage.name === "graph") {
    const ids = descendants(node).flatMap((x) => (x.fates && !x.fates.kernel[0] ? x.fates.kernel[2] : []));
    writeSection("Kernels", ids.map((id) => data.stages.kernel.nodes[id]).filter((x) => x.kind === "kernel"));
  }
  writeSection("Made from, in graph", node.sources);
  const [entering, leaving] = neighbours(node);
  writeSection("Reads", entering.map(({ from }) => from));
  writeSection("Read by", leaving.map(({ to }) => to));
}

function showMatches(nodes) {
  panel.replaceChildren();
  write("h2", `${nodes.length} ${nodes.length === 1 ? "match" : "matches"}`);
  write("p", "Enter goes to the next.");
  writeLinks(nodes);
}

function showSummary() {
  const { nodes, name } = state.stage;
  const ops = nodes.filter((x) => !x.children.length && x.kind !== "input" && x.kind !== "output");
  const kernels = data.stages.kernel.nodes.filter((x) => x.kind === "kernel");
  panel.replaceChildren();
  write("h2", data.name);
  write("p", `The ${name} stage, for ${data.target}. Ops: ${ops.length}. Kernels: ${kernels.length}.`);
  write("p", "Ops that are fused into one kernel have one colour. Click an op to see its source and "
    + "what it becomes. Double-click a group to fold or unfold it. Drag to pan, and scroll to zoom.");
  writeSection("Inputs", nodes.filter((x) => x.kind === "input"));
  writeSection("Outputs", nodes.filter((x) => x.kind === "output"));
}
