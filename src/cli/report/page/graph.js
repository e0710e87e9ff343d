// The graph of kernels, in layers from the inputs down.

// The layer of each node: below all that it reads, and as near to its readers as it can be.
function layers(f, sources) {
  const kernels = f.kernels.length;
  const layer = sources.map(() => 0);
  const isEarlier = (node) => (source) => source < node || source >= kernels;
  sources.forEach((from, node) => {
    if (node < kernels || f.tensors[node - kernels].kind === "output") {
      layer[node] = 1 + greatest(from.filter(isEarlier(node)).map((source) => layer[source]));
    }
  });
  const lowest = sources.map(() => Infinity);
  for (let node = kernels - 1; node >= 0; node--) {
    if (lowest[node] < Infinity) layer[node] = lowest[node];
    for (const source of sources[node]) lowest[source] = Math.min(lowest[source], layer[node] - 1);
  }
  return layer;
}

function drawGraph(f, select) {
  const [width, height, across, down, margin, longest] = [176, 24, 188, 44, 14, 28];
  const io = f.tensors.slice(0, f.io);
  const sources = [...f.kernels, ...io].map(() => []);
  for (const [from, to] of f.edges) sources[to].push(from);
  const layer = layers(f, sources);
  const rows = Array.from({ length: greatest(layer) + 1 }, () => []);
  layer.forEach((row, node) => rows[row].push(node));

  // Each row is centred, with its nodes in the order of what they read.
  const breadth = Math.max(greatest(rows.map((row) => row.length)) * across + 60, byId("graph").clientWidth);
  const place = [];
  rows.filter((row) => row.length).forEach((row, depth) => {
    const pull = (node) => sum(sources[node].map((source) => place[source]?.x ?? 0)) / (sources[node].length || 1);
    row.sort((a, b) => pull(a) - pull(b));
    row.forEach((node, i) => (place[node] = { x: breadth / 2 + (i - (row.length - 1) / 2) * across, y: margin + depth * down }));
  });

  // An edge that passes other layers runs in the gap beside its source, so that it is not hidden behind them.
  const edge = ([from, to]) => {
    const [a, b] = [place[from], place[to]];
    const [start, bend] = [a.y + height, (down - height) / 2];
    const side = a.x + (b.x < a.x ? -1 : 1) * (across / 2);
    const curve = (x0, y0, x1, y1) => `C${x0},${y0 + bend} ${x1},${y1 - bend} ${x1},${y1}`;
    const path = b.y - a.y === down
      ? curve(a.x, start, b.x, b.y)
      : `${curve(a.x, start, side, a.y + down)} V${b.y - 2 * bend} ${curve(side, b.y - 2 * bend, b.x, b.y)}`;
    return svg("path", { class: "edge", d: `M${a.x},${start} ${path}` });
  };
  const node = (number, label, tip, radius, attributes) =>
    svg("g", { class: "node", transform: `translate(${place[number].x},${place[number].y})`, ...attributes },
      svg("rect", { x: -width / 2, width, height, rx: radius }),
      svg("text", { y: 16 }, label.length > longest ? `${label.slice(0, longest - 1)}…` : label),
      svg("title", {}, tip),
    );
  const most = greatest(f.kernels.map((kernel) => kernel.share ?? 0)) || 1;
  const kernels = f.kernels.map(({ number, name, labels, share }) =>
    node(number, name, [`${number}: ${name}`, ...labels].join("\n"), 4, {
      style: `--part: ${(50 * share) / most}%`,
      onclick: () => select(number),
    }),
  );
  const tensors = io.map((tensor, i) => node(f.kernels.length + i, tensor.name, described(tensor), height / 2, {}));
  const size = { width: breadth, height: greatest(place.map(({ y }) => y)) + height + margin };
  byId("graph").replaceChildren(svg("svg", size, f.edges.map(edge), kernels, tensors));
  return (number) => mark(byId("graph"), kernels, number);
}
