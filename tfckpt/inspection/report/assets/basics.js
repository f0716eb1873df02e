// Making elements. Text from the checkpoint only ever becomes text nodes and attribute values.

const ROLES = {
  weight: "Weights",
  optimizer: "Optimizer state",
  average: "Moving averages",
  other: "Bookkeeping",
};
const VALUE_SUFFIX = /\/\.ATTRIBUTES\/VARIABLE_VALUE$/;
const MOST_PARTS = 64;

const byId = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const roleColour = (role) => `var(--${role})`;
const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
const shortName = (name) => name.replace(VALUE_SUFFIX, "");
const lastPart = (path) => path.replace(/[/\\]variables[/\\]variables$/, "").split(/[/\\]/).at(-1);

// A key by which `layer_10` sorts after `layer_2`.
const naturalKey = (name) => shortName(name).replace(/\d+/g, (digits) => digits.padStart(12, "0"));
const compare = (a, b) => (a > b) - (a < b);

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

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function drawing(width, height, description, ...children) {
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img" };
  return shape("svg", { ...attributes, "aria-label": description }, ...children);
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

// A name that wraps between its parts. Only a part too long for a line wraps at an underscore.
function nameText(name) {
  const parts = name.split(name.includes("/") ? /(?<=\/)/ : /(?<=[.\\])/);
  if (parts.length > MOST_PARTS || name.length > 2000) return element("span", "name", name);
  const words = (part) => part.split(/(?<=_)/).flatMap((word) => [element("wbr"), word]).slice(1);
  return element("span", "name", ...parts.map((part) => element("span", "", ...words(part))));
}

// Items with commas between them: the first few, and then what `rest(count)` makes of the others.
function listed(items, most, show, rest = (count) => `${counted(count)} more`) {
  const shown = items.slice(0, most).flatMap((item) => [", ", ...[show(item)].flat()]).slice(1);
  return items.length > most ? [...shown, " and ", rest(items.length - most)] : shown;
}

// Calls `draw(width)` now, and again whenever the holder's width changes.
function atEachWidth(holder, draw) {
  let width = holder.clientWidth;
  draw(width);
  addEventListener("resize", () => {
    if (holder.clientWidth !== width) draw((width = holder.clientWidth));
  });
}
