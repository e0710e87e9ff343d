// Draws one function, and keeps the same kernel selected in every picture.

const model = JSON.parse(byId("model").textContent);

function drawSizes(f) {
  const io = sum(f.tensors.slice(0, f.io).map((tensor) => tensor.size));
  const total = (key) => sum(f.kernels.map((kernel) => kernel[key]));
  const card = (title, figure, parts) => html("div", {}, title, html("b", {}, figure), html("span", { class: "quiet" }, parts));
  byId("sizes").replaceChildren(
    card("Flash or file", bytes(model.code + model.weights), `weights ${bytes(model.weights)}, code ${bytes(model.code)}`),
    card("RAM", bytes(f.workspace + io + f.stack), `workspace ${bytes(f.workspace)}, inputs and outputs ${bytes(io)}, stack ${bytes(f.stack)}`),
    card("Each further thread", bytes(f.threadWorkspace), "of workspace, and its own stack"),
    card("Time on one thread", model.untimed ? "not measured" : duration(total("time")), `${f.kernels.length} kernels, ${f.ranges ? "up to " : ""}${count(total("operations"))} operations`),
    ...(f.ranges ? [card("Chosen at run time", f.ranges, `memory is for the greatest sizes${model.untimed ? "" : `, and times are for ${f.timedSizes}`}`)] : []),
  );
}

function drawTensors(f) {
  const row = (tag, cells) => html("tr", {}, ["name", "", "", "number"].map((kind, i) => html(tag, { class: kind }, cells[i])));
  const rows = f.tensors.slice(0, f.io).map(({ name, kind, type, size }) => row("td", [name, kind, type, bytes(size)]));
  byId("io").replaceChildren(html("thead", {}, row("th", ["Name", "Kind", "Type", "Size"])), html("tbody", {}, rows));
}

function drawDetails(f, { number, name, nodes, reads, writes }) {
  const list = (title, items) => items.length ? [html("h3", {}, title), html("ul", {}, items.map((item) => html("li", { class: "name" }, item)))] : [];
  const live = f.tensors.filter(({ life }) => life && life[0] <= number && number <= life[1]);
  byId("details").replaceChildren(
    html("p", {}, `${number}: ${name}`),
    ...list("Model nodes", nodes),
    ...list("Reads", reads.map((tensor) => described(f.tensors[tensor]))),
    ...list("Writes", [described(f.tensors[writes])]),
    ...list("Live in the workspace", live.sort((a, b) => b.size - a.size).map(described)),
  );
}

function drawFunction(f) {
  drawSizes(f);
  drawTensors(f);
  byId("details").replaceChildren();
  const markers = [drawMemory(f, select), drawKernels(f, !model.untimed, select), drawGraph(f, select)];
  function select(number) {
    markers.forEach((marker) => marker(number));
    drawDetails(f, f.kernels[number]);
  }
  if (f.kernels.length) select(f.peak);
}

document.title = `${model.title}: castnet report`;
byId("title").textContent = model.title;
byId("target").textContent = `Compiled by castnet ${model.version} for ${model.target} (${model.levels.join(", ")}). This page shows ${model.level}.`;
byId("timing").textContent = model.untimed
  ? `They were not timed: ${model.untimed}.`
  : "Medians on seeded inputs, on the machine that wrote this page.";
byId("choice").hidden = model.functions.length === 1;
fill(byId("function"), { onchange: (event) => drawFunction(model.functions[event.target.selectedIndex]) },
  model.functions.map(({ name }) => html("option", {}, name)));
drawFunction(model.functions[0]);
