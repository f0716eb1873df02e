// Making elements and writing numbers. Text from the checkpoint only ever becomes text nodes.

const ROLES = {
  weight: "Weights",
  optimizer: "Optimizer state",
  average: "Moving averages",
  other: "Bookkeeping",
};

const byId = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const counted = (number) => number.toLocaleString("en-US");
const countOf = (number, noun) => `${counted(number)} ${noun}${number === 1 ? "" : "s"}`;
const shapeText = (shape) => `[${shape.join(", ")}]`;
const roleColour = (role) => `var(--${role})`;

function groupedBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}

function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(className, label, onClick) {
  return Object.assign(element("button", className, label), { type: "button", onclick: onClick });
}

function swatch(colour) {
  const made = element("span", "swatch");
  made.style.background = colour;
  return made;
}

function fact(term, value, className = "") {
  return element("div", "", element("dt", "", term), element("dd", className, value));
}

function scaled(number, units) {
  let power = 0;
  while (power < units.length - 1 && number >= 999.95 * 1000 ** power) power += 1;
  return (power ? (number / 1000 ** power).toFixed(1) : number) + units[power];
}

const sizeText = (bytes) => scaled(bytes, [" B", " KB", " MB", " GB", " TB", " PB"]);

function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return share > 0 && share < 0.1 ? "<0.1%" : `${Number(share.toFixed(1))}%`;
}

// A figure as the checkpoint's data spells it, shortened for a table.
function brief(text) {
  const number = Number(text);
  if (!Number.isFinite(number) || /^-?\d{0,7}$/.test(text)) return text;
  const size = Math.abs(number);
  return size < 1e-4 || size >= 1e6 ? number.toExponential(2) : `${Number(number.toPrecision(4))}`;
}
