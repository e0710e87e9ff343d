// The table of kernels, which can be filtered and sorted.

function drawKernels(f, isTimed, select) {
  const columns = [
    { title: "#", key: "number", kind: "number" },
    { title: "Kernel", key: "name", kind: "" },
    ...(isTimed
      ? [
          { title: "Time", key: "time", kind: "number", show: duration },
          { title: "Share", key: "share", kind: "number share", show: (share) => `${(100 * share).toFixed(1)}%` },
          { title: "GFLOP/s", key: "gflops", kind: "number", show: (rate) => rate?.toFixed(1) ?? "" },
        ]
      : [{ title: "Operations", key: "operations", kind: "number", show: count }]),
    { title: "Model nodes", key: "labels", kind: "name", show: (labels) => labels.join(", ") },
  ];
  const most = greatest(f.kernels.map((kernel) => kernel.share ?? 0)) || 1;
  const rows = f.kernels.map((kernel) => {
    const choose = (event) => (event.type === "click" || event.key === "Enter") && select(kernel.number);
    const style = `--part: ${(100 * kernel.share) / most}%`;
    const cells = columns.map(({ key, kind, show = String }) => html("td", { class: kind }, show(kernel[key])));
    return html("tr", { style, tabindex: 0, onclick: choose, onkeydown: choose }, cells);
  });
  const body = html("tbody");
  let order = { key: "number", sign: 1 };

  const headings = columns.map(({ title, key, kind }) => {
    const firstSign = kind.startsWith("number") && key !== "number" ? -1 : 1;
    const onclick = () => {
      order = { key, sign: order.key === key ? -order.sign : firstSign };
      draw();
    };
    return html("th", { class: kind.startsWith("number") ? "number" : "" }, html("button", { onclick }, title));
  });

  function draw() {
    const wanted = byId("filter").value.trim().toLowerCase();
    const shown = f.kernels.filter(({ name, nodes }) => [name, ...nodes].join("\n").toLowerCase().includes(wanted));
    const value = (kernel) => kernel[order.key] ?? 0;
    shown.sort((a, b) => order.sign * ((value(a) > value(b)) - (value(a) < value(b))));
    body.replaceChildren();
    fill(body, {}, shown.map((kernel) => rows[kernel.number]));
    if (!shown.length) body.append(html("tr", {}, html("td", { colspan: columns.length }, "No kernel matches.")));
    const direction = order.sign > 0 ? "ascending" : "descending";
    columns.forEach(({ key }, i) => headings[i].setAttribute("aria-sort", key === order.key ? direction : "none"));
  }

  byId("table").replaceChildren(html("thead", {}, html("tr", {}, headings)), body);
  byId("filter").oninput = draw;
  draw();
  return (number) => {
    rows.forEach((row) => row.classList.remove("chosen"));
    mark(byId("table").parentElement, rows, number);
  };
}
