// The memory plan: a box for each tensor, over the kernels during which it is live and the bytes that it takes.

function drawMemory(f, select) {
  const [top, height, bottom, gutter] = [20, 220, 24, 72];
  const pane = byId("plan");
  const live = f.tensors.filter((tensor) => tensor.life);
  const isAtPeak = (tensor) => tensor.life[0] <= f.peak && f.peak <= tensor.life[1];
  const y = (offset) => top + height * (1 - offset / Math.max(f.workspace, 1));
  const quarters = [0, 1, 2, 3, 4].map((quarter) => (f.workspace * quarter) / 4);
  let [cursor, step, chosen] = [null, 0, f.peak];

  byId("peak").textContent = live.length
    ? "Each box is a tensor: its offset in the workspace upward, and the kernels that need it across. Red ones are " +
      "live at the peak, and grey ones are a kernel's scratch memory. Two overlap where a kernel works in place."
    : "This function needs no workspace.";
  pane.parentElement.style.display = live.length ? "" : "none";
  byId("offsets").replaceChildren();
  fill(byId("offsets"), { width: gutter, height: top + height + bottom }, [
    quarters.map((offset) => svg("text", { x: gutter - 6, y: y(offset) + 4, "text-anchor": "end" }, bytes(offset))),
  ]);

  function box(tensor) {
    const [first, last] = tensor.life;
    const kind = isAtPeak(tensor) ? "at-peak" : tensor.name === "scratch" ? "scratch" : "";
    const place = { x: first * step, y: y(tensor.offset + tensor.size), width: (last - first + 1) * step };
    const tip = `${described(tensor)}\nat offset ${tensor.offset}, for kernels ${first} to ${last}`;
    return svg("rect", { class: `tensor ${kind}`, ...place, height: Math.max(y(0) - y(tensor.size), 1) }, svg("title", {}, tip));
  }

  function draw() {
    const width = Math.floor(pane.clientWidth * 2 ** byId("zoom").value);
    step = width / Math.max(f.kernels.length, 1);
    const every = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000].find((n) => n * step >= 50) ?? 5000;
    const ticks = f.kernels.filter(({ number }) => number % every === 0 && number * step < width - 30);
    const [peak, side] = [(f.peak + 0.5) * step, f.peak * step < width / 2 ? 1 : -1];
    const label = { class: "peak", x: peak + 5 * side, y: 12, "text-anchor": side > 0 ? "start" : "end" };
    const onclick = (event) => select(Math.min(Math.floor(event.offsetX / step), f.kernels.length - 1));
    cursor = svg("rect", { class: "cursor", x: chosen * step, y: top, width: Math.max(step, 2), height });
    pane.replaceChildren(
      svg("svg", { width, height: top + height + bottom, role: "img", "aria-label": "The memory plan", onclick },
        cursor,
        quarters.map((offset) => svg("line", { class: "rule", x2: width, y1: y(offset), y2: y(offset) })),
        ticks.map(({ number }) => svg("text", { x: number * step, y: top + height + 15 }, `${number}`)),
        live.map(box),
        svg("line", { class: "peak", x1: peak, x2: peak, y1: 2, y2: top + height }),
        svg("text", label, `peak: ${bytes(f.peakLive)} live in kernel ${f.peak}`),
      ),
    );
    reveal(pane, cursor);
  }

  byId("zoom").oninput = window.onresize = draw;
  draw();
  return (number) => {
    chosen = number;
    cursor.setAttribute("x", number * step);
    reveal(pane, cursor);
  };
}
