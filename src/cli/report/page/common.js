// What the parts of the page share. A string that is given as a child becomes a text node, and never markup.

const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const greatest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function scaled(value, units, base, digits) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  return `${value.toFixed(unit === 0 ? digits : 1)} ${units[unit]}`.trim();
}

const bytes = (size) => scaled(size, ["B", "KiB", "MiB", "GiB"], 1024, 0);
const duration = (microseconds) => scaled(microseconds, ["µs", "ms", "s"], 1000, 1);
const count = (number) => scaled(number, ["", "k", "M", "G", "T"], 1000, 0);
const described = (tensor) => `${tensor.label}: ${tensor.type}, ${bytes(tensor.size)}`;

// Scrolls a pane, and not the page, so that a part of it is in view.
function reveal(pane, part) {
  const [outer, inner] = [pane.getBoundingClientRect(), part.getBoundingClientRect()];
  if (inner.top < outer.top + 30 || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 2;
  if (inner.width < outer.width && (inner.left < outer.left || inner.right > outer.right)) {
    pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

// Marks one of `parts` as the chosen one.
function mark(pane, parts, number) {
  pane.querySelector(".chosen")?.classList.remove("chosen");
  parts[number].classList.add("chosen");
  if (parts[number].isConnected) reveal(pane, parts[number]);
}
